"""A tensor that gets its values late, and what autograd knows of who wants its gradient."""

from collections.abc import Iterator, Sized
from contextlib import contextmanager
from typing import cast

import torch
from torch import Tensor

from forcebench._torch import private_names

with private_names():
    from torch.overrides import _enable_torch_function

    # Neither a mode nor a subclass sees the calls inside:
    # github.com/pytorch/pytorch/blob/v2.13.0/torch/csrc/utils/disable_torch_function.cpp
    unintercepted, undispatched = torch._C.DisableTorchFunction, torch._C._DisableTorchDispatch
    intercepted, without_subclasses = _enable_torch_function, torch._C.DisableTorchFunctionSubclass


def version_of(x: Tensor) -> int:
    return 0 if x.is_inference() else x._version


def without_memory(shape: tuple[int, int], like: Tensor) -> Tensor:
    """TorchScript's fusers pass by its zero strides, and C++ that takes its address raises."""
    torch._C._set_throw_on_mutable_data_ptr(number := like.new_full((), torch.nan))
    return number.expand(shape).detach()


def alias(x: Tensor) -> Tensor:
    """A new node of the graph on the same memory. Unlike a view's, it stays when `x` changes."""
    return torch.ops.aten._unsafe_view.default(x, x.shape)


def swapped(first: Tensor, second: Tensor) -> bool:
    """`torch.utils.swap_tensors`, which refuses a tensor that a view or the graph holds."""
    try:
        torch._C._swap_tensor_impl(first, second)
    except RuntimeError:  # C++ has a weak reference, as the profiler does to each op's inputs
        return False
    first.__class__, second.__class__ = second.__class__, first.__class__
    return True


def hooks_of(x: Tensor) -> Sized:
    """The table that `x.register_hook` will write to, which outlives `x`."""
    x.register_hook(lambda gradient: None).remove()
    return cast(Sized, x._backward_hooks)


@contextmanager
def values_only() -> Iterator[None]:
    """Outside every mode and transform that the caller may be in."""
    with (
        unintercepted(),
        undispatched(),
        torch._C._DisableFuncTorch(),
        torch._C._DisableAutocast(),
        torch.inference_mode(False),
        torch.autograd.forward_ad._set_fwd_grad_enabled(False),
    ):
        yield


def is_inside_function() -> bool:
    """In the `forward` of an `autograd.Function`, which turns forward mode off."""
    return not torch._C._is_fwd_grad_enabled()


def saves_through_hooks() -> bool:
    """As in a region that `checkpoint` will run again, and compare with this run."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def pass_has_inputs() -> bool:
    """Whether this backward pass was given `inputs`, as `autograd.grad` always is."""
    return not torch.autograd._is_checkpoint_valid()
