"""The plain model in float64 as the reference, and in the subject's dtype as its yardstick."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from forcebench.verify.comparison import Quantities, by_quantity, relative_errors
from forcebench.verify.tolerances import tolerance


@contextmanager
def default_dtype(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def against_float64(
    found: Quantities,
    eager: Callable[[torch.dtype], Quantities],
    dtype: torch.dtype,
    typical: dict[str, float] | None = None,
) -> tuple[dict[str, float], dict[str, float]]:
    """The error of each entry, and the limit of each quantity. `eager` runs the plain model."""
    with default_dtype(torch.float64):
        expected = eager(torch.float64)
    errors = relative_errors(found, expected, dtype, typical=typical)
    least = {name: tolerance(name, dtype) for name in by_quantity(errors)}
    # The yardstick only raises limits, so its call is spared where the lowest are met.
    if dtype == torch.float64 or all(e <= least[name] for name, e in by_quantity(errors).items()):
        return errors, least
    with default_dtype(dtype):
        own = relative_errors(eager(dtype), expected, dtype, typical=typical)
    return errors, {name: tolerance(name, dtype, error) for name, error in by_quantity(own).items()}
