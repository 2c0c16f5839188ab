"""Each cell is measured once, and shown as a time, a memory and an error benchmark."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

from forcebench.records import Record
from forcebench.runner.asv_side import cell_records, run_requested_suite, suite_cells

# asv addresses a cell by its index, so the list comes from this tree, whichever commit is measured.
CELLS = suite_cells(Path(__file__).parents[1] / "configs" / "suite")

Measured = dict[str, list[Record]]


class Cells:
    params: ClassVar = [sorted(CELLS)]
    param_names: ClassVar = ["cell"]
    # Change this only when old and new results can no longer be compared.
    version = "1"
    # The runner gives each worker its own limit; this one has to cover a whole suite.
    timeout = 14 * 24 * 3600

    def setup_cache(self) -> Measured:
        return run_requested_suite()

    def track_time(self, measured: Measured, cell: str) -> Any:
        def samples(records: list[Record]) -> dict[str, Any]:
            # asv's internal form for timings, which gets them its full statistics.
            return {"samples": [s for record in records for s in record["seconds"]], "number": 1}

        return _tracked(measured, cell, samples)

    def track_memory(self, measured: Measured, cell: str) -> Any:
        def peak(records: list[Record]) -> float:
            return max(record["peak_bytes"] or math.nan for record in records)

        return _tracked(measured, cell, peak)

    def track_error(self, measured: Measured, cell: str) -> Any:
        return _tracked(measured, cell, _floored_error)

    track_time.unit = "seconds"  # type: ignore[attr-defined]
    track_memory.unit = "bytes"  # type: ignore[attr-defined]
    track_error.unit = "relative error"  # type: ignore[attr-defined]


def _tracked(measured: Measured, cell: str, value: Callable[[list[Record]], Any]) -> Any:
    """To asv, None is a failure and NaN is a skip."""
    records = measured[cell] if cell in measured else cell_records(cell, CELLS[cell])
    if not records or any(record["status"] != record["expected"] for record in records):
        return None
    return value(records) if all(record["status"] == "ok" for record in records) else math.nan


def _floored_error(records: list[Record]) -> float:
    """asv flags any ratio, and a change far below the tolerance is only rounding."""
    return max(
        max(error, record["tolerances"].get(quantity, 0))
        for record in records
        for quantity, error in record["errors"].items()
    )
