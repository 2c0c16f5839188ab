"""Which tensors of a model's forward are functions of one length, and how to compute them again."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from forcebench._torch.deferring import (
    intercepted,
    tree_leaves,
    tree_map_only,
    unintercepted,
    version_of,
)

_LENGTHS = {
    *(torch.linalg.norm, torch.linalg.vector_norm, torch.norm, Tensor.norm),
    *(torch.sqrt, Tensor.sqrt),
}


class _Step(NamedTuple):
    result: Tensor  # kept, so that no other tensor gets its id
    lengths: Tensor
    function: Callable[..., Any] | None
    arguments: Any
    versions: list[int]


class Tape:
    """Of one call. A step's other tensors, such as weights, must have no axis of the edges."""

    def __init__(self) -> None:
        self._steps: dict[int, _Step] = {}
        self.is_paused = False

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For a replay, which other modes than the one that records must see."""
        self.is_paused = True
        try:
            with intercepted():
                yield
        finally:
            self.is_paused = False

    def record(self, function: Callable[..., Any], args: Any, kwargs: Any, result: Any) -> None:
        if not (isinstance(result, Tensor) and result.ndim) or id(result) in self._steps:
            return
        tensors, edges = _tensors((args, kwargs)), len(result)
        known = [x for x in tensors if id(x) in self._steps]
        if not known:
            if function in _LENGTHS and result.numel() == edges > 0:
                self._steps[id(result)] = _Step(result, result, None, (), _versions([result]))
            return
        lengths = self._steps[id(known[0])].lengths
        # A table has one slope, so it cannot follow a `detach`.
        detached = result.is_floating_point() and not result.requires_grad
        if edges != len(lengths) or (detached and any(x.requires_grad for x in known)):
            return
        if all(self._length_or_constant(x, lengths) for x in tensors):
            versions = _versions([result, *tensors])
            self._steps[id(result)] = _Step(result, lengths, function, (args, kwargs), versions)

    def _length_or_constant(self, x: Tensor, lengths: Tensor) -> bool:
        step = self._steps.get(id(x))
        return step.lengths is lengths if step else x.shape[:1] != lengths.shape[:1]

    def lengths_of(self, x: object) -> Tensor | None:
        """The lengths that `x` is a function of."""
        return step.lengths if (step := self._steps.get(id(x))) else None

    def replay(self, x: Tensor, lengths: Tensor) -> Tensor:
        """`x` for other lengths. Raises `RuntimeError` where its steps do not allow that."""
        again: dict[int, Tensor] = {}

        def value(old: Tensor) -> Tensor:
            if (step := self._steps.get(id(old))) is None:
                return old
            if id(old) not in again:
                if _versions([old, *_tensors(step.arguments)]) != step.versions:
                    raise RuntimeError("a tensor has since been changed in place")
                if step.function is None:
                    again[id(old)] = lengths.view(-1, *old.shape[1:])
                else:
                    args, kwargs = tree_map_only(Tensor, value, step.arguments)
                    again[id(old)] = step.function(*args, **kwargs)
            return again[id(old)]

        return value(x)


def _tensors(tree: Any) -> list[Tensor]:
    return [x for x in tree_leaves(tree) if isinstance(x, Tensor)]


def _versions(tensors: list[Tensor]) -> list[int]:
    with unintercepted():
        return list(map(version_of, tensors))
