"""Each cell is measured once, and shown as two times, a memory and an error."""

import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from statistics import quantiles
from typing import Any, ClassVar

from forcebench.records import Record
from forcebench.runner.asv_side import CHANNEL, cell_records

from .catalog import catalog
from .commits import commit_records, import_runner, is_measuring_a_commit

if is_measuring_a_commit():
    import_runner()

CATALOG = catalog()
CELLS = CATALOG["all"]
# asv pools the rounds' samples. With equally many from each process, none outweighs another.
_SAMPLES_OF_A_PROCESS = 9
# A cell's own tolerance follows eager's rounding, and the measured commit may have loosened it.
_LOOSEST_TOLERANCE = {"float32": 2e-3, "float64": 1e-9}

Measured = dict[str, list[Record]]


class Cells:
    """Every cell of every suite."""

    params: ClassVar = [sorted(CELLS)]
    param_names: ClassVar = ["cell"]
    # Change this only when old and new results can no longer be compared.
    version = "1"
    # The runner gives each worker its own limit; this one has to cover a whole suite.
    timeout = 14 * 24 * 3600

    def setup_cache(self) -> Measured:
        """What `make bench` has measured, if that is what runs asv."""
        return json.loads(Path(os.environ[CHANNEL]).read_text()) if CHANNEL in os.environ else {}

    def track_time(self, measured: Measured, cell: str) -> Any:
        def seconds(records: list[Record]) -> Any:
            return _as_samples([sample for record in records for sample in record["seconds"]])

        return _tracked(measured, cell, seconds)

    def track_relative_time(self, measured: Measured, cell: str) -> Any:
        def relative(records: list[Record]) -> Any:
            return _as_samples([sample for record in records for sample in _relative(record)])

        return _tracked(measured, cell, relative)

    def track_memory(self, measured: Measured, cell: str) -> Any:
        def peak(records: list[Record]) -> float:
            return max(record["peak_bytes"] or math.nan for record in records)

        return _tracked(measured, cell, peak)

    def track_error(self, measured: Measured, cell: str) -> Any:
        return _tracked(measured, cell, _floored_error)

    track_time.unit = "seconds"  # type: ignore[attr-defined]
    track_relative_time.unit = "yardsticks"  # type: ignore[attr-defined]
    track_memory.unit = "bytes"  # type: ignore[attr-defined]
    track_error.unit = "relative error"  # type: ignore[attr-defined]


class Watched(Cells):
    """The `watch` suite: what is compared between commits unless `--bench` says otherwise."""

    params: ClassVar = [sorted(CATALOG["watched"])]


def _tracked(measured: Measured, cell: str, value: Callable[[list[Record]], Any]) -> Any:
    """To asv, None is a failure and NaN is a skip."""
    if is_measuring_a_commit():
        # A declared failure is one too, or a commit could break a cell by declaring it broken.
        records = commit_records(cell, CELLS[cell])
    else:
        records = measured[cell] if cell in measured else cell_records(cell, CELLS[cell])
        if any(record["status"] != record["expected"] for record in records):
            return None
    if not records:
        return None
    return value(records) if all(record["status"] == "ok" for record in records) else math.nan


def _as_samples(samples: list[float]) -> Any:
    """asv's internal form for timings, which gets them its full statistics."""
    return {"samples": samples, "number": 1} if samples else math.nan


def _relative(record: Record) -> list[float]:
    pairs = zip(record["seconds"], record.get("yardstick_seconds", ()), strict=False)
    ratios = [step / yardstick for step, yardstick in pairs]
    if len(ratios) < 2:
        return ratios
    return quantiles(ratios, n=_SAMPLES_OF_A_PROCESS + 1, method="inclusive")


def _floored_error(records: list[Record]) -> float:
    """asv flags any ratio, and a change far below the tolerance is only rounding."""

    def floor(record: Record, quantity: str) -> float:
        if is_measuring_a_commit():
            return _LOOSEST_TOLERANCE[record["cell"]["dtype"]]
        return record["tolerances"].get(quantity, 0)

    return max(
        max(error, floor(record, quantity))
        for record in records
        for quantity, error in record["errors"].items()
    )
