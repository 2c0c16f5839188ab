"""The torch calls around e3nn's modules that can stay deferred, or run on a kernel.

A rule returns None for a call that it does not cover, which then runs as it was written.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, TypeGuard

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from forcebench._torch.deferring import unintercepted
from forcebench._torch.dispatch import is_traced, is_transformed
from forcebench.integrations.e3nn.deferred import (
    Deferred,
    as_blocks,
    blocks_of,
    defer,
    form_of,
    fused,
    may_defer,
    overwrite,
    own_copy,
    resolved,
    whole_view,
)
from forcebench.integrations.e3nn.forms import (
    MANY_ROWS,
    Blocks,
    Gathered,
    Messages,
    Projected,
    Zeros,
    kernel_pays,
    product,
)
from forcebench.integrations.e3nn.tape import SkippedByTable, Tape
from forcebench.kernels.matmul import matmul
from forcebench.models.equivariant.layout import join_blocks, merged, split_blocks
from forcebench.models.layers.activations import Activation

_SILU = Activation("silu")


@dataclass
class Widths:
    """Only tensors with as many columns as one of the model's modules takes are worth deferring."""

    gathered: set[int] = field(default_factory=set)
    weights: set[int] = field(default_factory=set)
    sums: set[int] = field(default_factory=set)


def is_matrix(x: object, like: Tensor | None = None) -> TypeGuard[Tensor]:
    return (
        isinstance(x, Tensor)
        and type(x) in (Tensor, torch.nn.Parameter, Deferred, SkippedByTable)
        and x.ndim == 2
        and x.layout == torch.strided
        and x.dtype in (torch.float32, torch.float64)
        and x.device.type in ("cpu", "cuda")
        and (like is None or (x.dtype, x.device) == (like.dtype, like.device))
    )


def is_plain_context() -> bool:
    """The model's own code may enter one that our kernels do not serve."""
    autocast = torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")
    return not (autocast or is_transformed() or is_traced() or torch.is_inference_mode_enabled())


def tall_product(widths: Widths, x: Any, matrix: Any, bias: Any = None) -> Tensor | None:
    if not (is_matrix(x) and is_matrix(matrix, x) and x.shape[1] == matrix.shape[0]):
        return None
    if bias is not None and (bias.shape != matrix.shape[1:] or not is_matrix(bias[None], x)):
        return None
    x, matrix, bias = map(resolved, (x, matrix, bias))
    if matrix.shape[1] not in widths.weights:
        return matmul(x, matrix, bias) if kernel_pays(len(x), matrix.numel()) else None
    if bias is None:
        form = Projected(x.clone(), matrix.clone())
    else:
        form = Projected(functional.pad(x, (0, 1), value=1.0), torch.cat([matrix, bias[None]]))
    return defer(form, product, *form)


def tall_silu(widths: Widths, input: Any, inplace: bool = False) -> Tensor | None:
    """Also where it is no faster: torch's own keeps several tensors for its second derivative."""
    tall = is_matrix(input) and len(input) >= MANY_ROWS and input.shape[1] > 0
    return _SILU.native(resolved(input)) if tall and not inplace else None


def _product(widths: Widths, x: Any, matrix: Any, /) -> Tensor | None:
    return tall_product(widths, x, matrix)


def _addmm(widths: Widths, bias: Tensor, x: Any, matrix: Any, /) -> Tensor | None:
    return tall_product(widths, x, matrix, bias)


def _linear(widths: Widths, x: Any, weight: Any, /, bias: Any = None) -> Tensor | None:
    return tall_product(widths, x, resolved(weight).T, bias) if is_matrix(weight) else None


def _is_index(x: Any, like: Tensor) -> TypeGuard[Tensor]:
    is_whole = type(x) is Tensor and x.dtype in (torch.int32, torch.int64)
    return is_whole and x.ndim == 1 and x.device == like.device


def _index_select(widths: Widths, input: Any, dim: Any, index: Any) -> Tensor | None:
    if not (is_matrix(input) and dim in (0, -2) and input.shape[1] in widths.gathered):
        return None
    if not _is_index(index, input):
        return None
    blocks, rows = blocks_of(input), index.to(torch.int64, copy=True)
    return defer(Gathered(blocks, rows), lambda *x: join_blocks(x).index_select(0, rows), *blocks)


def _getitem(widths: Widths, x: Any, key: Any, /) -> Tensor | None:
    if not is_matrix(x):
        return None
    if isinstance(key, tuple) and len(key) == 2 and _is_all(key[1], x.shape[1]):
        key = key[0]
    if type(form_of(x)) in (Blocks, Gathered) and _is_all(key, len(x)):
        return whole_view(x) if torch.is_grad_enabled() or not x.requires_grad else None
    if not (x.shape[1] in widths.gathered and _is_index(key, x)):
        return None
    return _index_select(widths, x, 0, torch.where(key < 0, key + len(x), key))


def _is_all(key: object, size: int) -> bool:
    return key is ... or (isinstance(key, slice) and key.indices(size) == (0, size, 1))


def _embedding(
    widths: Widths,
    input: Any,
    weight: Any,
    padding_idx: Any = None,
    max_norm: Any = None,
    norm_type: Any = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor | None:
    plain = padding_idx is None and max_norm is None and not (scale_grad_by_freq or sparse)
    return _index_select(widths, weight, 0, input) if plain else None


def _unchanged(widths: Widths, x: Any, /, dtype: Any = None) -> Tensor | None:
    return x if isinstance(x, Deferred) and (dtype is None or dtype is x.dtype) else None


def _zeros(widths: Widths, *size: Any, dtype: Any = None, device: Any = None) -> Tensor | None:
    size = tuple(size[0]) if len(size) == 1 and isinstance(size[0], list | tuple) else size
    if list(map(type, size)) != [int, int] or size[1] not in widths.sums:
        return None
    like = torch.empty(0, 0, dtype=dtype, device=device)
    zeros = Zeros(size[0], size[1], like)
    return defer(zeros, partial(like.new_zeros, size)) if is_matrix(like) else None


def _new_zeros(widths: Widths, x: Tensor, /, *size: Any) -> Tensor | None:
    return _zeros(widths, *size, dtype=x.dtype, device=x.device)


def _scaled(operation: Callable[..., Tensor], x: Any, factor: Any) -> Tensor | None:
    """By one number, or by one for each row."""
    if type(form_of(x)) not in (Blocks, Projected, Messages):
        return None
    if type(factor) in (int, float):
        factor = torch.full((), factor, dtype=x.dtype, device=x.device)
    if not (isinstance(factor, Tensor) and factor.shape in ((), (1,), (1, 1), (len(x), 1))):
        return None
    if not is_matrix(factor := own_copy(factor).reshape(factor.numel(), 1), x):
        return None
    form: Any = form_of(x)
    if type(form) is Blocks:
        # The derivatives of a quotient would take several passes over each block.
        factor = (factor if operation is torch.mul else factor.reciprocal())[:, None]
        return as_blocks([block * factor for block in blocks_of(x, merged(form.shapes()))])
    if type(form) is Projected:
        form = form._replace(hidden=operation(form.hidden, factor))
    else:
        form = form._replace(harmonics=operation(form.harmonics, factor))
    return defer(form, operation, x, factor)


def _multiply(widths: Widths, x: Any, y: Any, /) -> Tensor | None:
    scaled = _scaled(torch.mul, x, y)
    return _scaled(torch.mul, y, x) if scaled is None else scaled


def _divide(widths: Widths, x: Any, y: Any, /) -> Tensor | None:
    return _scaled(torch.div, x, y)


def _add(widths: Widths, x: Any, y: Any, /) -> Tensor | None:
    if type(first := form_of(x)) is not Blocks or type(form_of(y)) is not Blocks:
        return None
    if not (x.shape == y.shape and is_matrix(y, x)):
        return None
    pairs = zip(blocks_of(x), blocks_of(y, first.shapes()), strict=True)
    return as_blocks([a + b for a, b in pairs])


def _index_add(
    in_place: bool, widths: Widths, input: Any, dim: Any, index: Any, source: Any
) -> Tensor | None:
    if type(messages := form_of(source)) is not Messages:
        return None
    if not (is_matrix(input, source) and dim in (0, -2) and _is_index(index, source)):
        return None
    if source.shape != (len(index), input.shape[1]):
        return None
    shape, shapes = input.shape, messages.convolution.outputs

    def unfused(each: Tensor, index: Tensor) -> list[Tensor]:
        return split_blocks(each.new_zeros(shape).index_add(0, index, each), shapes)

    sums = fused(messages.summed(index.long(), len(input)), unfused, source, index)
    if type(form_of(input)) is Zeros:
        return overwrite(input, as_blocks(sums)) if in_place else as_blocks(sums)
    return (Tensor.add_ if in_place else Tensor.add)(resolved(input), join_blocks(sums))


def _scatter_add(
    in_place: bool, widths: Widths, input: Any, dim: Any, index: Any, src: Any
) -> Tensor | None:
    if not (form_of(src) is not None and type(index) is Tensor and index.shape == src.shape):
        return None
    by_row = index.stride(1) == 0 or index.shape[1] == 1
    return _index_add(in_place, widths, input, dim, index[:, 0], src) if by_row else None


def _scatter_reduce(
    in_place: bool, widths: Widths, input: Any, dim: Any, index: Any, src: Any, reduce: str
) -> Tensor | None:
    return _scatter_add(in_place, widths, input, dim, index, src) if reduce == "sum" else None


_SUMS: dict[str, Callable[..., Tensor | None]] = {
    "index_add": _index_add,
    "scatter_add": _scatter_add,
    "scatter_reduce": _scatter_reduce,
}
_CALLS: dict[Callable[..., Tensor | None], list[Any]] = {
    _product: [torch.mm, torch.matmul, Tensor.mm, Tensor.matmul, Tensor.__matmul__],
    _addmm: [torch.addmm],
    _linear: [functional.linear],
    tall_silu: [functional.silu],
    _index_select: [torch.index_select, Tensor.index_select],
    _getitem: [Tensor.__getitem__],
    _embedding: [functional.embedding],
    _unchanged: [Tensor.to, Tensor.contiguous],
    _zeros: [torch.zeros],
    _new_zeros: [Tensor.new_zeros],
    _multiply: [torch.mul, Tensor.mul, Tensor.__mul__, Tensor.__rmul__],
    _divide: [torch.div, Tensor.div, Tensor.__truediv__],
    _add: [torch.add, Tensor.add, Tensor.__add__],
    **{partial(f, False): [getattr(torch, n), getattr(Tensor, n)] for n, f in _SUMS.items()},
    **{partial(f, True): [getattr(Tensor, f"{n}_")] for n, f in _SUMS.items()},
}
_RULES = {call: rule for rule, calls in _CALLS.items() for call in calls}


class Rules(TorchFunctionMode):
    def __init__(self, widths: Widths, tape: Tape | None) -> None:
        super().__init__()
        self._widths, self._tape = widths, tape

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tape, kwargs = self._tape, kwargs or {}
        if tape is None:
            return self._result(func, args, kwargs)
        if tape.is_paused:
            return func(*args, **kwargs)
        tape.note_request(func, args, kwargs)
        result = self._result(func, args, kwargs)
        if is_plain_context():
            with unintercepted():
                tape.record(func, args, kwargs, result)
        return result

    def _result(self, func: Any, args: Any, kwargs: Any) -> Any:
        rule = _RULES.get(func)
        if rule and _takes(rule, len(args), *kwargs) and may_defer() and is_plain_context():
            with unintercepted():
                if (result := rule(self._widths, *args, **kwargs)) is not None:
                    return result
        return func(*args, **kwargs)


@cache
def _takes(rule: Any, count: int, *keywords: str) -> bool:
    """A rule's signature leaves out the options that it does not implement."""
    try:
        inspect.signature(rule).bind(*range(1 + count), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True
