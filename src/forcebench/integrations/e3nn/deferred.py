"""A tensor that is computed only when something that we do not know asks for its values."""

from typing import Any

import torch
from torch import Tensor

from forcebench._torch.deferring import (
    Hollow,
    tree_leaves,
    tree_map_only,
    unintercepted,
    version_of,
    writes_to,
)
from forcebench.errors import Unsupported
from forcebench.integrations.e3nn.forms import Form, value_of

_PROPERTIES = ("shape", "ndim", "dtype", "device", "is_cuda", "layout", "requires_grad")
_WITHOUT_VALUES = {
    *(getattr(Tensor, name).__get__ for name in _PROPERTIES),
    *(Tensor.size, Tensor.dim, Tensor.numel, Tensor.__len__, Tensor.is_floating_point),
}


class _Promise:
    def __init__(self, form: Form) -> None:
        self._form, self.differentiable = form, torch.is_grad_enabled()
        self.tensors = [x for x in tree_leaves(form) if isinstance(x, Tensor)]
        self._versions = list(map(version_of, self.tensors))
        self.value: Tensor | None = None

    def form(self) -> Form:
        if list(map(version_of, self.tensors)) != self._versions:
            raise Unsupported("the model changes a tensor in place that a later kernel still reads")
        return self._form

    def kept(self) -> Tensor:
        if self.value is None:
            with unintercepted(), torch.set_grad_enabled(self.differentiable):
                self.value = value_of(self.form())
            self._kept_version = version_of(self.value)
        return self.value

    def require_unchanged(self) -> None:
        if self.value is not None and version_of(self.value) != self._kept_version:
            raise Unsupported("the model changes features in place, then hands them to opaque code")


class Deferred(Hollow):
    _promise: _Promise

    def stand_for(self, form: Form) -> "Deferred":
        self._promise = promise = _Promise(form)
        if promise.differentiable and any(x.requires_grad for x in promise.tensors):
            _ThroughOpaqueCode.apply(self, promise, *promise.tensors)
        return self

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _WITHOUT_VALUES or (func is Tensor.expand_as and type(args[0]) is not cls):
            with unintercepted():
                return func(*args, **(kwargs or {}))
        args, kwargs = tree_map_only(cls, resolved, (args, kwargs or {}))
        return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        """TorchScript and C++ come here, below autograd."""
        if any(isinstance(x, cls) for x in writes_to(func, args, kwargs or {})):
            raise Unsupported("TorchScript or C++ writes to a tensor that our kernels defer")
        args, kwargs = tree_map_only(cls, _computed_apart, (args, kwargs or {}))
        return func(*args, **kwargs)


def defer(form: Form, rows: int, columns: int, like: Tensor) -> Tensor:
    return Deferred.of((rows, columns), like).stand_for(form)


def resolved(x: Any) -> Any:
    """A plain tensor, for code that may change it. From then on the deferred one means that."""
    return x._promise.kept() if isinstance(x, Deferred) else x


def form_of(x: Tensor) -> Form:
    """For our own code, which only reads it."""
    if not isinstance(x, Deferred):
        return x
    promise = x._promise
    if promise.value is None and promise.differentiable == torch.is_grad_enabled():
        return promise.form()
    return promise.kept()


def _computed_apart(x: Deferred) -> Tensor:
    """Not kept, since autograd is off down here."""
    promise = x._promise
    promise.require_unchanged()
    with unintercepted(), torch.no_grad():
        return value_of(promise.form()) if promise.value is None else promise.value.detach()


class _ThroughOpaqueCode(torch.autograd.Function):
    """The gradient that TorchScript or an `autograd.Function` sends to a deferred tensor itself."""

    @staticmethod
    def forward(ctx: Any, deferred: Deferred, promise: _Promise, *tensors: Tensor) -> Tensor:
        ctx.promise = promise
        ctx.mark_dirty(deferred)
        return deferred

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        ctx.promise.require_unchanged()
        differentiable = torch.is_grad_enabled()
        with torch.enable_grad():
            # Aliases, or a tensor that another was computed from would get that one's share too.
            form = tree_map_only(Tensor, lambda x: x.view_as(x), ctx.promise.form())
            value = value_of(form)
        tensors = [x for x in tree_leaves(form) if isinstance(x, Tensor)]
        wanted = [x for x in tensors if x.requires_grad]
        gradients = iter(
            torch.autograd.grad(
                value, wanted, cotangent, create_graph=differentiable, allow_unused=True
            )
        )
        return None, None, *(next(gradients) if x.requires_grad else None for x in tensors)
