"""A candidate against a reference, on probes. Callers choose those three, and nothing else."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import TypeVar

import torch

from forcebench._torch.isolation import isolated
from forcebench.verify import tolerances
from forcebench.verify.comparison import Quantities, by_quantity, relative_errors
from forcebench.verify.probes import RATTLE, Trial
from forcebench.verify.rounding import beyond_rounding
from forcebench.verify.verdict import Verdict, doubt_about

Probe = TypeVar("Probe")
Side = Callable[[Probe, Trial], Quantities]


def verify(
    name: str,
    candidate: Side[Probe],
    reference: Side[Probe],
    probes: Iterable[Probe],
    dtype: torch.dtype,
    *,
    needed: Collection[str] = (),
    in_float64: bool = True,
    known_error: float = 0.0,
    typical: dict[str, float] | None = None,
) -> Verdict:
    """The verdict on the first probe that is not right, or else the worst errors over all.

    Each side runs a probe as its `Trial` says, and leaves out a gradient that is None. Both draw
    the same random numbers, and not the process's. The candidate has `dtype`, and so has a
    reference that cannot run `in_float64`. Nothing can be told where a `needed` quantity vanishes.
    The limits allow for the reference's `known_error`. `typical` is as for `relative_errors`.
    """
    precision = dtype if dtype == torch.float64 else torch.float32
    noise = tolerances.ROUNDING * torch.finfo(dtype).eps
    noise = tolerances.GRADIENT_IS_PRESENT if in_float64 else noise

    def attempt(probe: Probe, rattle: float) -> Verdict:
        trial = Trial(dtype, rattle)
        expected = _run(reference, probe, Trial(torch.float64, rattle) if in_float64 else trial)

        def errors_of(found: Quantities) -> dict[str, float]:
            errors = relative_errors(found, expected, precision, noise, typical)
            is_own_float64 = dtype == torch.float64 and not in_float64
            return beyond_rounding(errors, expected) if is_own_float64 else errors

        found = _run(candidate, probe, trial)
        faults = _one_sided(found, expected)
        errors = errors_of(found) | dict.fromkeys(faults, 1.0)
        absent = [f"the reference has no {x}" for x in needed if x not in by_quantity(errors)]
        doubt = absent[0] if absent else doubt_about(expected, needed)

        def judged(own: dict[str, float]) -> Verdict:
            own = {x: max(own.get(x, 0.0), known_error) for x in by_quantity(errors)}
            limits = {x: tolerances.tolerance(x, dtype, error) for x, error in own.items()}
            verdict = Verdict(tolerances=limits, doubt=doubt, reference_errors=own)
            verdict.add(name, errors, faults)
            return verdict

        # The reference's own error only raises limits, so it is spared where the lowest are met.
        if not (verdict := judged({})).reason or dtype == torch.float64:
            return verdict
        own = _run(reference, probe, replace(trial, nudged=not in_float64))
        return judged(by_quantity(errors_of(own)))

    overall = Verdict()
    for probe in probes:
        verdict = attempt(probe, RATTLE)
        # Rounding can put one of a million ReLUs on the other side of its kink, but hardly twice.
        if verdict.reason and dtype != torch.float64 and attempt(probe, -RATTLE).ok:
            verdict = again if (again := attempt(probe, RATTLE / 2)).ok else verdict
        if not verdict.ok:
            return verdict
        overall.tolerances |= {
            x: max(limit, overall.tolerances.get(x, 0.0)) for x, limit in verdict.tolerances.items()
        }
        overall.add(name, verdict.entries)
    return overall


def _run(side: Side[Probe], probe: Probe, trial: Trial) -> Quantities:
    with isolated():
        results = side(probe, trial)
    return {key: x.detach().cpu().double() for key, x in results.items()}


def _one_sided(found: Quantities, expected: Quantities) -> dict[str, str]:
    """An optimiser decays a weight whose gradient is zero, and DDP waits for one that is None."""
    lacking = dict.fromkeys(expected.keys() - found.keys(), "None, unlike the reference")
    extra = (key for key in found if "/" in key and key not in expected)
    return dict(sorted(lacking.items())) | dict.fromkeys(extra, "the reference has None instead")
