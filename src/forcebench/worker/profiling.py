"""`profile=true`: a trace of one step, and a table of its top operations."""

import json
from collections.abc import Callable
from pathlib import Path

from torch.autograd.profiler import profile

_ROWS = 30


def save_profile(step: Callable[[], object], folder: Path, on_gpu: bool = False) -> None:
    device = "cuda" if on_gpu else None
    with profile(use_kineto=True, record_shapes=True, use_device=device) as profiler:
        step()
    folder.mkdir(parents=True, exist_ok=True)
    trace = folder / "trace.json"
    profiler.export_chrome_trace(str(trace))
    # The events alone: the header names the host and this path.
    trace.write_text(json.dumps({"traceEvents": json.loads(trace.read_text())["traceEvents"]}))
    order = "self_device_time_total" if on_gpu else "self_cpu_time_total"
    table = profiler.key_averages().table(order, row_limit=_ROWS, max_name_column_width=70)
    (folder / "operations.txt").write_text(table)
