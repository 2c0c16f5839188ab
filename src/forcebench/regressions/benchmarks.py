"""The cells as asv's benchmarks. They hand on the values that the plugin has measured."""

import json
import os
from pathlib import Path
from typing import Any, ClassVar

# Names the plugin's file, with the names of the cells and what it has just measured.
HANDED = "ASV_FORCEBENCH_VALUES"


def _handed() -> dict[str, Any]:
    return json.loads(Path(os.environ[HANDED]).read_text()) if HANDED in os.environ else {}


class Cells:
    """Every cell of every suite."""

    params: ClassVar = [_handed().get("cells", [])]
    param_names: ClassVar = ["cell"]
    # Change this only when old and new results can no longer be compared.
    version = "1"
    # They take no time, but asv would count that of a suspended job as their failure.
    timeout = 14 * 24 * 3600

    def track_time(self, cell: str) -> Any:
        return _handed()["values"][cell]["time"]

    def track_relative_time(self, cell: str) -> Any:
        return _handed()["values"][cell]["relative_time"]

    def track_memory(self, cell: str) -> Any:
        return _handed()["values"][cell]["memory"]

    def track_error(self, cell: str) -> Any:
        return _handed()["values"][cell]["error"]

    track_time.unit = "seconds"  # type: ignore[attr-defined]
    track_relative_time.unit = "yardsticks"  # type: ignore[attr-defined]
    track_memory.unit = "bytes"  # type: ignore[attr-defined]
    track_error.unit = "relative error"  # type: ignore[attr-defined]


class Watched(Cells):
    """What is compared between commits unless `--bench` says otherwise."""

    params: ClassVar = [_handed().get("watched", [])]
