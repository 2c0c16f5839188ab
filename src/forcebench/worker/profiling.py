"""`profile=true`: a trace of one step, and its time by phase, by module and by kernel."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn
from torch.autograd.profiler import profile

from forcebench._torch.labels import labelled
from forcebench._torch.patching import patched
from forcebench._torch.views import original

_ROWS = 30
# An operation belongs to the first part whose pattern fits. The rest of a step is in no operation:
# a compiler's generated loops, and Python.
_PARTS = {
    "products": r"aten::(add|badd)?b?m[mv]_?|forcebench::matmul",
    "indexing": r"aten::_?(index|gather|scatter|take|embedding).*",
    "other_operations": r"(aten|forcebench)::.*",
}
# How the names of events start.
_STEP, _CALL, _MODULE = "the step", "the model's call", "module "
_BACKWARD = "autograd::engine::evaluate_function"
_WORK = re.compile(r"\w+::\w+( |$)|(cpp|triton)_")
_PHASES = ("energy", "forces", "energy and forces", "loss gradient", "second derivative", "other")
_NO_MODULE, _NO_KERNEL = "(in no module)", "(Python and autograd's bookkeeping)"


class _Share(NamedTuple):
    """An event's own time, without that of the events inside it."""

    phase: str
    module: str
    kernel: str
    seconds: float


def save_profile(
    step: Callable[[], object],
    fast: nn.Module,
    model: nn.Module,
    folder: Path,
    trains: bool,
    on_gpu: bool = False,
) -> dict[str, float]:
    """Of a step that calls `fast`, the prepared `model`. One that raises is profiled up to there.

    Gives the seconds in each phase and part of a whole step on a CPU, for the record's `metrics`.
    """
    device, heading = "cuda" if on_gpu else None, ""
    with _labels(fast, model):
        for _ in range(2):  # the first time, the profiler and the labels set themselves up
            with profile(use_kineto=True, record_shapes=True, use_device=device) as profiler:
                try:
                    labelled(_STEP, step)
                except Exception as error:
                    heading = f"The step ended early, in {type(error).__name__}.\n\n"
                    break
    folder.mkdir(parents=True, exist_ok=True)
    trace = folder / "trace.json"
    profiler.export_chrome_trace(str(trace))
    # The events alone: the header names the host and this path.
    trace.write_text(json.dumps({"traceEvents": json.loads(trace.read_text())["traceEvents"]}))
    order = "self_device_time_total" if on_gpu else "self_cpu_time_total"
    table = profiler.key_averages().table(order, row_limit=_ROWS, max_name_column_width=70)
    (folder / "operations.txt").write_text(table)
    events = [x for x in profiler.function_events if x.device_type.name == "CPU"]
    shares = list(_shares(events, order, "loss gradient" if trains else "second derivative"))
    tables = (_table(shares, by) for by in ("phase", "module", "kernel"))
    (folder / "summary.txt").write_text(heading + "\n".join(tables))
    return {} if on_gpu or heading else _metrics(shares)


@contextmanager
def _labels(fast: nn.Module, model: nn.Module) -> Iterator[None]:
    # By its attributes, which a view of a module shares.
    paths = {id(vars(module)): f"{path} " for path, module in model.named_modules() if path}

    def call_module(call: Callable[..., Any], module: nn.Module, /, *args: Any, **keys: Any) -> Any:
        name = f"{_MODULE}{paths.get(id(vars(original(module))), '')}({type(module).__name__})"
        return labelled(_CALL if module is fast else name, call, module, *args, **keys)

    with ExitStack() as stack:
        if getattr(fast, "compilations", 0):
            # A graph calls no modules, and Dynamo would compile again for another `__call__`.
            stack.enter_context(patched(type(fast), "forward", partial(labelled, _CALL)))
        else:
            stack.enter_context(patched(nn.Module, "__call__", call_module))
        yield


def _shares(events: Sequence[Any], own_time: str, outer_backward: str) -> Iterator[_Share]:
    """`events` are in the order of their starts.

    A node of autograd belongs to the module whose operation made it, to any order. Phases go by
    time, since a GPU's backward pass runs on another thread.
    """
    calls = [event.time_range for event in events if event.name == _CALL]

    def is_in_call(event: Any) -> bool:
        return any(call.start <= event.time_range.start < call.end for call in calls)

    # A compiled graph, an exported one or a kernel may compute both at once.
    is_split = any(event.name.startswith(_BACKWARD) and is_in_call(event) for event in events)
    phases = {
        (True, False): "energy" if is_split else "energy and forces",
        (True, True): "forces",
        (False, True): outer_backward,
        (False, False): "other",
    }
    makers: dict[tuple[int, int], str] = {}
    inherited: dict[int, tuple[str, bool, str]] = {}
    for event in events:
        outside = _NO_MODULE, False, _NO_KERNEL
        module, is_backward, kernel = inherited.get(id(event.cpu_parent), outside)
        if event.name.startswith(_MODULE):
            module = event.name.removeprefix(_MODULE)
        elif event.name.startswith(_BACKWARD):
            module = makers.get((event.fwd_thread, event.sequence_nr), module)
            is_backward = True
        elif not event.fwd_thread:  # the last operation with a number is the one that made a node
            makers[event.thread, event.sequence_nr] = module
        if _WORK.match(event.name):
            # The one op that runs all kernels takes the name of the kernel.
            names = (x.name for x in event.cpu_children if x.name.startswith(f"{event.name} "))
            kernel = next(names, event.name)
        inherited[id(event)] = module, is_backward, kernel
        phase = phases[is_in_call(event), is_backward]
        yield _Share(phase, module, kernel, getattr(event, own_time) / 1e6)


def _table(shares: Sequence[_Share], by: str) -> str:
    """The rows with the most time, in ms, with a column for each phase."""
    rows: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for share in shares:
        rows[getattr(share, by)][share.phase] += 1e3 * share.seconds
    whole = 1e3 * sum(share.seconds for share in shares) or 1.0
    phases = [] if by == "phase" else sorted({share.phase for share in shares}, key=_PHASES.index)
    lines = ["  ".join([f"{'ms':>9}", "share", *(f"{phase:>9}" for phase in phases), by])]
    for name, row in sorted(rows.items(), key=lambda item: -sum(item[1].values()))[:_ROWS]:
        total = sum(row.values())
        parts = (f"{row[phase]:{max(len(phase), 9)}.2f}" for phase in phases)
        lines.append("  ".join([f"{total:9.2f}", f"{total / whole:5.0%}", *parts, name]))
    return "\n".join(lines) + "\n"


def _metrics(shares: Sequence[_Share]) -> dict[str, float]:
    seconds = defaultdict(float, dict.fromkeys(_PARTS, 0.0))
    for share in shares:
        parts = (part for part, pattern in _PARTS.items() if re.fullmatch(pattern, share.kernel))
        seconds[next(parts, "outside_operations")] += share.seconds
        seconds[share.phase.replace(" ", "_")] += share.seconds
    return {f"profile_{name}_seconds": value for name, value in seconds.items()}
