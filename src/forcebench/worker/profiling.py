"""`profile=true`: a trace of one step, and a table of its top operations."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

from torch.autograd.profiler import profile

_ROWS = 30
# An operation belongs to the first part whose pattern fits. The rest of a step is in no operation:
# a compiler's generated loops, and Python.
_PARTS = {
    "products": r"aten::(add|badd)?b?m[mv]_?",
    "indexing": r"aten::_?(index|gather|scatter|take|embedding).*",
    "other_operations": r"(aten|forcebench)::.*",
}


def save_profile(
    step: Callable[[], object], folder: Path, on_gpu: bool = False
) -> dict[str, float]:
    """Also gives the seconds in each part of a step on a CPU, for the record's `metrics`."""
    device = "cuda" if on_gpu else None
    with profile(use_kineto=True, record_shapes=True, use_device=device) as profiler:
        start = perf_counter()
        step()
        whole = perf_counter() - start
    folder.mkdir(parents=True, exist_ok=True)
    trace = folder / "trace.json"
    profiler.export_chrome_trace(str(trace))
    # The events alone: the header names the host and this path.
    trace.write_text(json.dumps({"traceEvents": json.loads(trace.read_text())["traceEvents"]}))
    order = "self_device_time_total" if on_gpu else "self_cpu_time_total"
    operations = profiler.key_averages()
    table = operations.table(order, row_limit=_ROWS, max_name_column_width=70)
    (folder / "operations.txt").write_text(table)
    seconds = dict.fromkeys(_PARTS, 0.0)
    for each in operations:
        if parts := [part for part, pattern in _PARTS.items() if re.fullmatch(pattern, each.key)]:
            seconds[parts[0]] += each.self_cpu_time_total / 1e6
    seconds["outside_operations"] = whole - sum(seconds.values())
    return {} if on_gpu else {f"profile_{part}_seconds": value for part, value in seconds.items()}
