"""A tensor that has a shape and no values yet: github.com/albanD/subclass_zoo"""

from typing import Any, Self

import torch
from torch import Tensor

from forcebench._torch import private_names

with private_names():
    from torch.overrides import _enable_torch_function

    # Not yet public: github.com/pytorch/pytorch/issues/65761
    from torch.utils._pytree import tree_leaves, tree_map_only

    # Neither a mode nor a subclass sees the calls inside:
    # github.com/pytorch/pytorch/blob/v2.13.0/torch/csrc/utils/disable_torch_function.cpp
    unintercepted = torch._C.DisableTorchFunction
    intercepted = _enable_torch_function
    _wrapper = Tensor._make_wrapper_subclass


class Hollow(Tensor):
    """Its strides are zero, so that no fused TorchScript kernel takes it for a tensor it knows."""

    @classmethod
    def of(cls, shape: tuple[int, ...], like: Tensor) -> Self:
        made: Any = _wrapper(cls, shape, [0] * len(shape), dtype=like.dtype, device=like.device)
        return made


def writes_to(operation: Any, args: Any, kwargs: Any) -> list[Any]:
    """The arguments that an ATen op changes."""
    declared = operation._schema.arguments
    given = dict(zip((each.name for each in declared), args, strict=False)) | kwargs
    written = (each.name for each in declared if each.alias_info and each.alias_info.is_write)
    return tree_leaves([given.get(name) for name in written])


def version_of(x: Tensor) -> int:
    return 0 if x.is_inference() else x._version
