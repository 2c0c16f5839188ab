"""Tables from functions, refined until they are right."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from forcebench._torch.dispatch import tree_leaves
from forcebench.errors import Unsupported
from forcebench.tables.pieces import Pieces
from forcebench.verify.tolerances import FLOAT64

Functions = Callable[[Tensor, Tensor | None], Iterable[Tensor]]

# Which argument of a product has the rows.
_ROWS = {
    **dict.fromkeys([torch.addmm, torch.baddbmm, torch.addcmul], 1),
    **dict.fromkeys([torch.mm, torch.matmul, Tensor.mm, Tensor.matmul, Tensor.__matmul__], 0),
    functional.linear: 0,
}
_OWN_PRODUCTS = ("matmul.default", "by_group.default")


class _InFloat64(TorchFunctionMode):
    """A slope is a difference of values, which float32 would leave with few digits."""

    def __init__(self, rows: int) -> None:
        super().__init__()
        self._rows = rows
        self.layers: dict[int, Tensor] = {}
        self.read: set[int] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.read.update(map(id, tree_leaves((args, kwargs))))
        name = getattr(func, "__name__", "")
        if name == "__get__":
            return func(*args)
        args = _widened(args)
        if (place := 0 if name in _OWN_PRODUCTS else _ROWS.get(func)) is not None:
            x = args[place]
            if x.shape[:-1].numel() == self._rows:
                self.layers[id(x)] = x
        options = {key: _widened(value) for key, value in (kwargs or {}).items()}
        return (Tensor.double if func is Tensor.float else func)(*args, **options)


def _widened(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_widened, value))
    if isinstance(value, Tensor) and value.dtype == torch.float32:
        return value.double()
    return torch.float64 if value is torch.float32 else value


class Fit(NamedTuple):
    pieces: Pieces
    tables: list[Tensor]  # each with one kind after another
    read: set[int]  # the `id` of every tensor that they depend on


def fitted(functions: Functions, pieces: Pieces, kinds: Tensor | None) -> Fit:
    """Gradients flow through the tables to the weights."""
    while True:
        values, seen = _evaluated(functions, pieces.nodes, kinds)
        # A weight's gradient holds its layer's input, which may be rougher than the result.
        errors = pieces.errors([*values, *seen.layers.values()], 1 if kinds is None else len(kinds))
        if (finer := pieces.refined(errors)) is pieces:
            return Fit(pieces, [pieces.table(each) for each in values], seen.read)
        pieces = finer


@torch.no_grad()
def require_one_distance(functions: Functions, pieces: Pieces, kinds: Tensor | None) -> None:
    """A row must not depend on the other rows, which in a table are not the batch's pairs."""
    wholes, halves = (_evaluated(functions, pieces.nodes[::step], kinds)[0] for step in (1, 2))
    for whole, half in zip(wholes, halves, strict=True):
        if ((whole[::2] - half).abs() > FLOAT64 * half.abs().max()).any():
            raise Unsupported(
                "the model's radial networks depend on more than one distance, as with dropout or "
                'a batch norm: use strategy="custom_op"'
            )


def _evaluated(
    functions: Functions, nodes: Tensor, kinds: Tensor | None
) -> tuple[list[Tensor], _InFloat64]:
    if kinds is not None:
        nodes, kinds = nodes.repeat(len(kinds)), kinds.repeat_interleave(len(nodes))
    with _InFloat64(len(nodes)) as seen:
        return list(functions(nodes, kinds)), seen
