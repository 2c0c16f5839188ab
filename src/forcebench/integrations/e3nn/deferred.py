"""A tensor that is computed only when code that we do not know asks for its values.

It is a view of a plain tensor, whose node is in the graph from the start. So autograd treats it as
any other, and on first use the Python object becomes that plain tensor. What it is computed from
is copied, and so cannot change in the meantime.
"""

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, cast

import torch
from torch import Tensor

from forcebench._torch.deferring import (
    alias,
    hooks_of,
    is_inside_function,
    saves_through_hooks,
    swapped,
    undispatched,
    unintercepted,
    values_only,
    without_memory,
)
from forcebench.core.trees import leaves_of, with_changed
from forcebench.integrations.e3nn.forms import Blocks, Form
from forcebench.integrations.e3nn.gradients import Recipe, Skipped, Watch, joined, through
from forcebench.models.equivariant.layout import Shape, regrouped, split_blocks

_PROPERTIES = ("shape", "ndim", "dtype", "device", "is_cuda", "layout", "requires_grad")
_WITHOUT_VALUES = {
    *(getattr(Tensor, name).__get__ for name in _PROPERTIES),
    *(Tensor.size, Tensor.dim, Tensor.numel, Tensor.__len__, Tensor.is_floating_point),
}
_OF_THIS_CALL: ContextVar[list[Watch] | None] = ContextVar("deferred tensors", default=None)


@dataclass
class _Pending:
    form: Form | None  # None once it has values, which may then be changed
    recipe: Recipe
    skipped: list[Skipped]  # the other tensors that the form's gradient leaves out
    watch: Watch = field(default_factory=Watch)

    def compute(self) -> None:
        if self.form is not None:
            with values_only():
                value = self.recipe.value()
                for x in self.watch.alive():
                    x.data = x._plain.data = value
            self.form = None


class Deferred(Tensor):
    _pending: _Pending
    _plain: Tensor

    def _stand_for(self, pending: _Pending, plain: Tensor) -> "Deferred":
        self._pending, self._plain = pending, plain
        pending.watch.references.append(weakref.ref(self))
        return self

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(cls.__torch_function__)(func, types, args, kwargs)
        if func in _WITHOUT_VALUES or (func is Tensor.expand_as and type(args[0]) is not cls):
            with unintercepted():
                return func(*args, **(kwargs or {}))
        plain_args, plain_kwargs = with_changed(cls, resolved, (args, kwargs or {}))
        result = func(*plain_args, **plain_kwargs)
        return args[0] if args and result is plain_args[0] else result

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        """TorchScript and C++ come here, below autograd."""
        for x in leaves_of(cls, (args, kwargs)):
            x._pending.compute()
        with unintercepted(), undispatched():
            return func(*args, **(kwargs or {}))


@contextmanager
def deferring() -> Iterator[None]:
    """Whatever is still held at the end, as a result or anywhere else, becomes a plain tensor."""
    token = _OF_THIS_CALL.set(watches := list[Watch]())
    try:
        yield
    finally:
        _OF_THIS_CALL.reset(token)
    for x in [x for watch in watches for x in watch.alive()]:
        resolved(x)


def may_defer() -> bool:
    """Not where autograd overwrites a result's node, or runs the code again without us."""
    return _OF_THIS_CALL.get() is not None and not (is_inside_function() or saves_through_hooks())


def defer(
    form: Form, function: Callable[..., Tensor], *inputs: Tensor, skipped: Sequence[Skipped] = ()
) -> Tensor:
    """`function(*inputs)`. Each input is deferred itself, or else no other code can reach it."""
    if not may_defer():
        return function(*inputs)
    recipe, (shape, like) = _recipe(function, inputs), form.outline()
    plain = without_memory(shape, like)
    if inputs:
        (plain,) = through(recipe, [plain])
    if inputs and not plain.requires_grad:
        form = with_changed(Tensor, Tensor.detach, form)
    pending = _Pending(form, recipe, [*skipped, *skipped_by(*inputs)])
    cast(list[Watch], _OF_THIS_CALL.get()).append(pending.watch)
    return _view_of(plain)._stand_for(pending, plain)


def whole_view(x: Any) -> Tensor:
    """`x[:]`."""
    plain = x._plain[:]
    view = _view_of(plain)._stand_for(x._pending, plain)
    vars(view)["_viewed"] = x  # kept, so that it gets the same values
    return view


def overwrite(x: Any, new: Any) -> Tensor:
    """`x += new`, where `x` is deferred zeros, which have no views."""
    if not swapped(x, new):
        resolved(x).add_(resolved(new))
        return x
    states = (new._pending, new._plain), (x._pending, x._plain)
    for tensor, (pending, plain) in zip((x, new), states, strict=True):
        pending.watch.references.clear()
        tensor._stand_for(pending, plain)
    return x


def resolved(x: Any) -> Any:
    """The plain tensor, for code that may do anything with it."""
    if not isinstance(x, Deferred):
        return x
    pending, plain = x._pending, x._plain
    pending.compute()
    # An `autograd.Function` must find its inputs again, and the graph may hold the former view.
    if is_inside_function() or not any(x is each for each in pending.watch.alive()):
        return plain
    with unintercepted():
        if swapped(x, plain):
            vars(plain).update(_pending=vars(x).pop("_pending"), _plain=x)
            del x._plain
            vars(x).pop("_viewed", None)
            plain = x
        else:  # it stays a view, and the plain tensor is watched in its place
            others = [each for each in pending.watch.references if each() is not x]
            pending.watch.references = [*others, weakref.ref(plain)]
        if plain.grad_fn is not None:
            pending.watch.hooks.append(hooks_of(plain))
    return plain


def form_of(x: Tensor) -> Form | None:
    """Whoever computes with it passes the result through `fused`."""
    return x._pending.form if isinstance(x, Deferred) and may_defer() else None


def fused(results: Sequence[Tensor], function: Callable[..., Any], *inputs: Tensor) -> list[Tensor]:
    """`function(*inputs)`, whose `results` were computed from the inputs' forms."""
    return list(through(_recipe(function, inputs), results, skipped_by(*inputs)))


def skipped_by(*inputs: Any) -> list[Skipped]:
    pendings = [x._pending for x in inputs if isinstance(x, Deferred)]
    return list(dict.fromkeys(each for x in pendings for each in (x.watch, *x.skipped)))


def own_copy(x: Tensor) -> Tensor:
    """For our code alone. `x` stays deferred, and gets the gradient."""
    if form_of(x) is None:
        return resolved(x).clone()
    return _recipe(Tensor.clone, [x]).arguments()[0]


def as_blocks(blocks: list[Tensor]) -> Tensor:
    return defer(Blocks(blocks), joined, *blocks)


def blocks_of(x: Tensor, shapes: Sequence[Shape] | None = None) -> list[Tensor]:
    """For our code alone. Without `shapes`, whichever cost least."""
    if type(form := form_of(x)) is not Blocks:
        return split_blocks(own_copy(x), shapes or [Shape(1, x.shape[1])])
    blocks = fused(form.blocks, lambda x: split_blocks(x, form.shapes()), x)
    return regrouped(blocks, shapes) if shapes else blocks


def _recipe(function: Callable[..., Any], inputs: Sequence[Any]) -> Recipe:
    sources = [x._pending.recipe if isinstance(x, Deferred) else None for x in inputs]
    tensors = [alias(x._plain) if isinstance(x, Deferred) else x for x in inputs]
    return Recipe(function, tensors, sources)


@torch.enable_grad()  # a view from `no_grad` refuses later changes in place
def _view_of(plain: Tensor) -> Deferred:
    return plain.as_subclass(Deferred)
