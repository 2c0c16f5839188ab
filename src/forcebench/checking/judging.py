"""Turns errors and exceptions into a report's findings."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import nan

from forcebench.checking.evaluation import Raised
from forcebench.checking.report import Finding, Report
from forcebench.checking.suspects import described
from forcebench.core.batch import Batch
from forcebench.core.progress import stage
from forcebench.errors import Unsupported
from forcebench.verify.comparison import Quantities, by_quantity
from forcebench.verify.rounding import summation_error
from forcebench.verify.verdict import Outcome, outcome_of

# A compiler may need a second graph before it takes a size to vary.
MOST_GRAPHS_FOR_SIZES = 3

UNRESOLVED = (
    "rounding, kinks or sharp bends hide the answer. Let the model run in float64 if it can. "
    "If its total is large, take the reference energies out or try smaller structures."
)
_SUM = (
    "A float32 sum of many large atomic energies loses digits: add the reference energies, "
    "and sum over atoms, in float64."
)
_CURES = {
    "nference tensor": "The model runs a part under inference_mode(), which autograd cannot use.",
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
    cause: Callable[[str, float], str],
    doubts: dict[str, str] | None = None,
) -> bool:
    """Whether all is right. `errors` and `doubts` are by "quantity" or "quantity/parameter".

    `cause` is asked only about failures.
    """
    doubts, start = doubts or {}, len(report.findings)
    for decided in (True, False):
        chosen = {key: error for key, error in errors.items() if (key not in doubts) == decided}
        for quantity, error in by_quantity(chosen).items():
            most = limit(quantity)
            keys = [
                key
                for key, each in chosen.items()
                if key.partition("/")[0] == quantity
                and outcome_of(each, most, doubts.get(key)) is not Outcome.RIGHT
            ]
            parameters = tuple(key.partition("/")[2] for key in keys if "/" in key)
            why = (cause(quantity, error) if decided else doubts[keys[0]]) if keys else ""
            report.findings.append(Finding(quantity, probe, error, most, why, parameters, decided))
    return all(finding.ok for finding in report.findings[start:])


def record_sum(
    report: Report, probe: str, found: Quantities, expected: Quantities, batch: Batch
) -> None:
    error, limit = summation_error(found, expected, batch.structure.bincount())
    cause = f"the total is off by {error:.1e} eV per atom. {_SUM}"
    record(report, f"sum over the {probe}", {"energy": error}, lambda _: limit, lambda *_: cause)


def warn_of_sum(report: Report, found: Quantities, expected: Quantities, batch: Batch) -> None:
    """No verdict, since the model may never meet a cell of this size."""
    error, limit = summation_error(found, expected, batch.structure.bincount())
    if outcome_of(error, limit) is Outcome.WRONG:
        atoms = len(batch.numbers)
        report.notes.append(f"On {atoms} atoms the total is off by {error:.1e} eV per atom. {_SUM}")


@contextmanager
def probing(report: Report, probe: str, hint: Callable[[], str] = str) -> Iterator[None]:
    """An exception of the model's fails the probe, unless it says that this is unsupported."""
    try:
        with stage(f"checking {probe}"):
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
