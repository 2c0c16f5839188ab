"""Running code in another dtype than the process's default one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from forcebench._torch.dispatch import tree_leaves


@contextmanager
def default_dtype(dtype: torch.dtype) -> Iterator[None]:
    """For all threads, and so only for a process of our own: a worker or a command."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


class DefaultDtype(TorchFunctionMode):
    """On this thread, a tensor that would get the default dtype gets this one."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, usual = func(*args, **(kwargs := kwargs or {})), torch.get_default_dtype()
        if not isinstance(result, Tensor) or result.dtype != usual or usual == self._dtype:
            return result
        given = tree_leaves((args, kwargs))
        dtypes = (str(getattr(x, "dtype", x if isinstance(x, torch.dtype) else "")) for x in given)
        if func in (Tensor.float, Tensor.double) or any("float" in name for name in dtypes):
            return result
        if any(isinstance(x, Tensor) for x in given):  # as whole numbers that are divided
            return result.to(self._dtype)
        return func(*args, **kwargs | {"dtype": self._dtype})


class Widened(DefaultDtype):
    """Code that names float32 gets float64 too, so that a float64 copy of its model runs."""

    def __init__(self) -> None:
        super().__init__(torch.float64)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def wide(x: Any) -> Any:
            return torch.float64 if x is torch.float32 else x

        func = Tensor.double if func is Tensor.float else func
        options = {name: wide(x) for name, x in (kwargs or {}).items()}
        return super().__torch_function__(func, types, tuple(map(wide, args)), options)
