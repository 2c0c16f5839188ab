"""Tables from functions, refined until they are right."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from forcebench._torch.isolation import isolated
from forcebench.core.trees import leaves_of
from forcebench.errors import Unsupported
from forcebench.kernels.matmul import matmul
from forcebench.tables.pieces import Pieces
from forcebench.verify.tolerances import FLOAT64

T = TypeVar("T")
Functions = Callable[[Tensor, Tensor | None], Iterable[Tensor | tuple[Tensor, Tensor]]]

_LONGEST_PAUSE = 256  # calls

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
        self.read.update(map(id, leaves_of(Tensor, (args, kwargs))))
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


class Attempts:
    """Whether the last call read a table. One that cannot meet its limit yields to exact kernels.

    A failure takes many fits, so each in a row is followed by a pause of twice as many calls.
    """

    def __init__(self) -> None:
        self.why_exact: str | None = None
        self._failure, self._pause, self._waited = "", 0, 0

    def __call__(self, attempt: Callable[[], T | str]) -> T | None:
        """`attempt` returns the reason why this call needs no table, or raises if it fails."""
        found: T | str = self._failure
        if self._waited < self._pause // 2:
            self._waited += 1
        else:
            try:
                found = attempt()
            except Unsupported as reason:
                found = self._failure = str(reason)
                self._pause, self._waited = min(2 * self._pause + 1, 2 * _LONGEST_PAUSE), 0
            else:
                self._pause = 0
        self.why_exact = found if isinstance(found, str) else None
        return None if isinstance(found, str) else found


def fitted(functions: Functions, pieces: Pieces, kinds: Tensor | None) -> Fit:
    """Gradients flow through the tables to the weights."""
    while True:
        products, seen = _evaluated(functions, pieces.nodes, kinds)
        values = {id(x): x for x, _ in products}
        # A weight's gradient holds its layer's input, which may be rougher than the result.
        judged = list((values | seen.layers).values())
        finer = pieces.refined(pieces.errors(judged, 1 if kinds is None else len(kinds)))
        if finer is pieces:
            break
        pieces = finer
    coefficients = {key: pieces.coefficients(x) for key, x in values.items()}
    tables = [_table(coefficients[id(x)], matrix) for x, matrix in products]
    return Fit(pieces, tables, seen.read)


def _table(coefficients: Tensor, matrix: Tensor | None) -> Tensor:
    """A last, wide layer is linear, so it can act on the coefficients, and in their dtype."""
    if matrix is None:
        return coefficients.flatten(1)
    products = matmul(coefficients.flatten(0, 1), matrix.to(coefficients.dtype), None)
    return products.view(len(coefficients), -1)


@torch.no_grad()
def require_one_distance(functions: Functions, pieces: Pieces, kinds: Tensor | None) -> None:
    """A row must not depend on the other rows, which in a table are not the batch's pairs."""
    with isolated():
        wholes, halves = [_evaluated(functions, pieces.nodes[::step], kinds)[0] for step in (1, 2)]
    for (whole, _), (half, _) in zip(wholes, halves, strict=True):
        if ((whole[::2] - half).abs() > FLOAT64 * half.abs().max()).any():
            raise Unsupported(
                "the model's radial networks depend on more than one distance, as with dropout or "
                "a batch norm"
            )


def _evaluated(
    functions: Functions, nodes: Tensor, kinds: Tensor | None
) -> tuple[list[tuple[Tensor, Tensor | None]], _InFloat64]:
    if kinds is not None:
        nodes, kinds = nodes.repeat(len(kinds)), kinds.repeat_interleave(len(nodes))
    with _InFloat64(len(nodes)) as seen:
        return [x if isinstance(x, tuple) else (x, None) for x in functions(nodes, kinds)], seen
