"""Turns errors and exceptions into a report's findings."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import nan

from forcebench.checking.evaluation import Raised
from forcebench.checking.report import Finding, Report
from forcebench.checking.suspects import described
from forcebench.errors import Unsupported
from forcebench.verify.comparison import by_quantity

# A compiler may need a second graph before it takes a size to vary.
MOST_GRAPHS_FOR_SIZES = 3

_CURES = {
    "second time": "A tensor with a graph outlives its call, as in a cache: store only values "
    "that depend on neither positions, cell nor weights.",
    "double backward": 'torch.compile gives one derivative: use prepare(model, "compile").',
    "not have been used": "The energy is cut off from the positions.",
    "does not require grad": "The energy is cut off from the positions.",
    "differentiate twice": "A backward pass is marked once_differentiable.",
    "in-place operation": "The model changes one of its inputs in place.",
    "inplace operation": "The model changes a tensor in place that a backward pass needs.",
    "view size is not compatible": "The model takes its inputs to be contiguous: use reshape().",
}


def record(
    report: Report,
    probe: str,
    errors: dict[str, float],
    limit: Callable[[str], float],
    cause: Callable[[str], str],
) -> None:
    """`errors` are by "quantity" or "quantity/parameter". `cause` is asked only about failures."""
    for quantity, error in by_quantity(errors).items():
        most = limit(quantity)
        parameters = tuple(
            key.partition("/")[2]
            for key, each in errors.items()
            if key.startswith(f"{quantity}/") and not each <= most
        )
        why = "" if error <= most else cause(quantity)
        report.findings.append(Finding(quantity, probe, error, most, why, parameters))


@contextmanager
def probing(report: Report, probe: str, hint: Callable[[], str] = str) -> Iterator[None]:
    """An exception of the model's fails the probe, unless it says that this is unsupported."""
    try:
        yield
    except Unsupported as refusal:
        report.skipped[probe] = str(refusal)
    except Raised as raised:
        error = raised.__cause__ or raised
        cure = next((f" {cure}" for text, cure in _CURES.items() if text in str(error)), "")
        cause = f"it raises {described(error)}{cure}{hint()}"
        report.findings.append(Finding(raised.quantity, probe, nan, 0.0, cause))


def recompiles(probe: str, graphs: int) -> Finding:
    why = (
        "each size needs a new graph. The model turns a size into a Python number, "
        "as len(tensor) does, or is compiled with dynamic=False."
    )
    return Finding("recompilations", probe, graphs, MOST_GRAPHS_FOR_SIZES, why)
