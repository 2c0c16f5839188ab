"""Which tensors of a model's forward are functions of one length, and how to compute them again."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from forcebench._torch.deferring import intercepted, version_of, without_subclasses
from forcebench.core.trees import leaves_of, with_changed
from forcebench.errors import Unsupported
from forcebench.integrations.e3nn.deferred import may_defer

_LENGTHS = {
    *(torch.linalg.norm, torch.linalg.vector_norm, torch.norm, Tensor.norm),
    *(torch.sqrt, Tensor.sqrt),
}
# Besides what torch calls pointwise. Each keeps the rows apart, if it keeps their number.
_ROW_WISE = {
    *("to", "float", "double", "type", "type_as", "contiguous", "view", "reshape", "flatten"),
    *("squeeze", "unsqueeze", "cat", "stack", "getitem", "linear", "mm", "matmul", "addmm"),
    *("layer_norm", "leaky_relu", "radd", "rmul", "rpow", "rdiv", "truediv", "rtruediv"),
}
_GRADIENT_REQUESTS = {
    *(torch.autograd.grad, torch.autograd.backward, Tensor.backward),
    *(Tensor.register_hook, Tensor.retain_grad),
}


@dataclass(eq=False)
class Step:
    """One tensor on the way from the lengths to a convolution's weights. A table skips them all."""

    lengths: Tensor
    function: Callable[..., Any] | None = None
    arguments: Any = ()  # with steps in place of their tensors
    versions: list[int] = field(default_factory=list)
    with_grad: bool = field(default_factory=torch.is_grad_enabled)
    is_skipped = is_requested = is_left_out_of_a_graph = False

    def replay(self, lengths: Tensor, known: dict["Step", Tensor]) -> Tensor:
        """For other lengths. Raises `RuntimeError` where the steps do not allow that."""
        if self not in known:
            if _versions(self.lengths, self.arguments) != self.versions:
                raise RuntimeError("a tensor has since been changed in place")
            if self.function is None:
                return lengths.view(-1, *self.lengths.shape[1:])
            args, kwargs = with_changed(Step, lambda x: x.replay(lengths, known), self.arguments)
            with torch.set_grad_enabled(self.with_grad):
                known[self] = self.function(*args, **kwargs)
        return known[self]

    def request(self) -> None:
        if self.is_left_out_of_a_graph:
            raise Unsupported(
                "the forces came from a table of the radial network, so a tensor between the edge "
                'lengths and that network has no gradient: use strategy="custom_op"'
            )
        self.is_requested = True

    def needs_gradient(self) -> bool:
        self.is_left_out_of_a_graph |= torch.is_grad_enabled() and not self.is_requested
        return self.is_requested


class Tape:
    """Of one call. A step's other tensors, such as weights, must have no axis of the edges."""

    def __init__(self) -> None:
        self._steps = WeakIdKeyDictionary()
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

    def step_of(self, x: Tensor) -> Step | None:
        step, state = self._steps.get(x, (None, None))
        return step if state == (version_of(x), x.requires_grad) else None

    def note_request(self, function: Any, args: Any, kwargs: Any) -> None:
        if function in _GRADIENT_REQUESTS:
            for x in _tensors((args, kwargs)):
                if x in self._steps:
                    self._steps[x][0].request()

    def record(
        self, function: Any, args: Any, kwargs: Any, result: Any, whole: bool = False
    ) -> None:
        """A `whole` module is taken to keep the rows apart, which the table then checks."""
        if not (isinstance(result, Tensor) and result.ndim) or result in self._steps:
            return
        if not may_defer():
            return
        arguments = with_changed(Tensor, lambda x: self.step_of(x) or x, (args, kwargs))
        if known := leaves_of(Step, arguments):
            step, edges = Step(known[0].lengths, function, arguments), known[0].lengths.shape[:1]
            if not (whole or _is_row_wise(getattr(function, "__name__", "").strip("_"))):
                return
            if result.shape[:1] != edges or any(x.shape[:1] == edges for x in _tensors(arguments)):
                return
            # A table has one slope, so it cannot follow `no_grad` on a part of the way.
            if any(x.lengths is not step.lengths or x.with_grad != step.with_grad for x in known):
                return
        elif function in _LENGTHS and result.numel() == len(result) > 0:
            step = Step(result)
        else:
            return
        step.versions = _versions(step.lengths, step.arguments)
        self._steps[result] = step, (version_of(result), result.requires_grad)

    def watch_the_skipped(self) -> None:
        """After the call, when no mode tells of a request for their gradient."""
        for x, (step, _) in list(self._steps.items()):
            if step.is_skipped and type(x) is Tensor and x.requires_grad:
                x.__class__, vars(x)["_step"] = SkippedByTable, step


class SkippedByTable(Tensor):
    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _GRADIENT_REQUESTS:
            for x in _tensors((args, kwargs)):
                if type(x) is cls:
                    vars(x)["_step"].request()
        with without_subclasses():
            if func is Tensor.__reduce_ex__:  # a file holds nothing of ours
                args = args[0].as_subclass(Tensor), *args[1:]
            return func(*args, **(kwargs or {}))


@cache
def _is_row_wise(name: str) -> bool:
    op = getattr(torch.ops.aten, name, None)
    tags = {tag for each in (op.overloads() if op else ()) for tag in getattr(op, each).tags}
    is_pointwise = torch.Tag.pointwise in tags and torch.Tag.nondeterministic_seeded not in tags
    return is_pointwise or name in _ROW_WISE


def _tensors(tree: Any) -> list[Tensor]:
    return leaves_of(Tensor, tree)


def _versions(*tree: Any) -> list[int]:
    return list(map(version_of, _tensors(tree)))
