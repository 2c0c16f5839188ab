"""A cell's records as two times, a memory and an error. To asv, None fails and NaN skips."""

import math
from statistics import quantiles
from typing import Any

from forcebench.records import Record

_TRACKED = ("time", "relative_time", "memory", "error")
# asv pools the rounds' samples. With equally many from each process, none outweighs another.
_SAMPLES_OF_A_PROCESS = 9
# A cell's own tolerance follows eager's rounding, and the measured commit may have loosened it.
_LOOSEST_TOLERANCE = {"float32": 2e-3, "float64": 1e-9}


def tracked(records: list[Record], is_commit: bool) -> dict[str, Any]:
    if not records or any(record["status"] != record["expected"] for record in records):
        return dict.fromkeys(_TRACKED)
    if any(record["status"] != "ok" for record in records):
        return dict.fromkeys(_TRACKED, math.nan)
    return {
        "time": _as_samples([sample for record in records for sample in record["seconds"]]),
        "relative_time": _as_samples([one for record in records for one in _relative(record)]),
        "memory": max(record["peak_bytes"] or math.nan for record in records),
        "error": max(_floored_error(record, is_commit) for record in records),
    }


def _as_samples(samples: list[float]) -> Any:
    """asv's internal form for timings, which gets them its full statistics."""
    return {"samples": samples, "number": 1} if samples else math.nan


def _relative(record: Record) -> list[float]:
    pairs = zip(record["seconds"], record["yardstick_seconds"], strict=False)
    ratios = [step / yardstick for step, yardstick in pairs]
    if len(ratios) < 2:
        return ratios
    return quantiles(ratios, n=_SAMPLES_OF_A_PROCESS + 1, method="inclusive")


def _floored_error(record: Record, is_commit: bool) -> float:
    """asv flags any ratio, and a change far below the tolerance is only rounding."""
    loosest = _LOOSEST_TOLERANCE[record["cell"]["dtype"]]
    return max(
        max(error, loosest if is_commit else record["tolerances"].get(quantity, 0))
        for quantity, error in record["errors"].items()
    )
