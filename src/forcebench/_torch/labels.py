"""Names for our kernels and loops in torch's profiler.

The public `record_function` takes microseconds even when no profiler runs:
github.com/pytorch/pytorch/blob/v2.13.0/torch/autograd/profiler.py
"""

from collections.abc import Callable
from typing import Any, TypeVar

from torch.autograd import profiler

from forcebench._torch import private_names

with private_names():
    from torch._C._profiler import _RecordFunctionFast

Result = TypeVar("Result")


def labelled(name: str, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
    """Calls the function, as an event of that name if a profiler runs."""
    if not profiler._is_profiler_enabled:
        return function(*args, **kwargs)
    with _RecordFunctionFast(name):
        return function(*args, **kwargs)
