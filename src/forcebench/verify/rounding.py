"""How much of a result is rounding, where there may be no better result to compare with."""

from collections.abc import Callable
from math import sqrt

import torch
from torch import Tensor

from forcebench.verify import tolerances
from forcebench.verify.comparison import Quantities, largest, magnitudes, relative_errors


def roughness(along: Callable[[float], Quantities]) -> dict[str, float]:
    """Each quantity's relative rounding, from its values after a few very short steps."""
    steps = (n * tolerances.ROUGHNESS_STEP for n in range(4))
    a, b, c, d = ({name: x.double() for name, x in along(step).items()} for step in steps)
    foreseen = {name: a[name] - 3 * b[name] + 3 * c[name] for name in d}
    found = relative_errors(foreseen, d, torch.float64)
    # A large total can be rounded so coarsely that it does not move at all.
    if torch.equal(a["energy"], d["energy"]) and largest(d["forces"]) > tolerances.NEGLIGIBLE:
        found["energy"] = torch.finfo(torch.float32).eps
    return found


def is_rougher_than_float64(rough: dict[str, float]) -> bool:
    return any(each > tolerances.ROUGHNESS_OF_FLOAT64 for each in rough.values())


def can_explain(dtype: torch.dtype, error: float) -> bool:
    """Whether a cast to `dtype` may cause this error. A difference keeps half the digits."""
    return error <= tolerances.FLOAT32_TIMES_EAGER * sqrt(torch.finfo(dtype).eps)


def beyond_rounding(errors: dict[str, float], expected: Quantities) -> dict[str, float]:
    """Without the float64 gradients that are only rounding on both sides.

    A bias before a batch norm has none, and eager's own runs differ there by more than the limit.
    """
    whole, share = magnitudes(expected), tolerances.GRADIENT_IS_PRESENT

    def is_rounding(key: str) -> bool:
        quantity, _, parameter = key.partition("/")
        difference = errors[key] * tolerances.GRADIENT_SCALE_FLOOR[torch.float64]
        is_absent = largest(expected[key]) <= share * whole[quantity]
        return bool(parameter) and is_absent and difference <= share

    return {key: 0.0 if is_rounding(key) else error for key, error in errors.items()}


def last_digits(values: Tensor, precision: torch.dtype) -> float:
    return tolerances.LAST_DIGITS * torch.finfo(precision).eps * largest(values)


def summation_error(found: Quantities, expected: Quantities, atoms: Tensor) -> tuple[float, float]:
    """The error and the limit, in eV per atom, of the float32 energy that is nearest its limit.

    A relative error hides this: reference energies make a total large, and cancel in every use.
    """
    work = largest(expected["forces"]) * tolerances.ENERGY_SCALE_LENGTH
    least = max(tolerances.SUMMATION, tolerances.FLOAT32_FLOOR * work)
    errors = (found["energy"].double() - expected["energy"]).abs() / atoms
    limits = [max(least, last_digits(each, torch.float32)) for each in expected["energy"] / atoms]
    return max(zip(errors.tolist(), limits, strict=True), key=lambda pair: pair[0] / pair[1])
