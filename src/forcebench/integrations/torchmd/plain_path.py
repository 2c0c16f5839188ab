"""TensorNet without its Warp kernels, for which upstream has no switch."""

# mypy: disable-error-code="import-not-found"

from types import FunctionType, MethodType
from typing import Any
from unittest.mock import patch

from torchmdnet.models import tensornet

_WARP_FUNCTIONS = ("compose_tensor", "decompose_tensor", "tensor_matmul_o3", "tensor_matmul_so3")
# What upstream sets on import when Warp is missing.
_PLAIN = {"OPT": False, **{name: getattr(tensornet, f"_{name}") for name in _WARP_FUNCTIONS}}


def plain_path() -> Any:
    """A patch of the whole process, so only for one of our own."""
    return patch.multiple(tensornet, **_PLAIN)


def put_on_plain_path(model: Any) -> None:
    """This model alone: its modules get their class's code, with other globals."""
    for module in model.modules():
        if hasattr(module, "opt"):
            code = type(module).forward
            forward = FunctionType(code.__code__, vars(tensornet) | _PLAIN, None, code.__defaults__)
            module.opt, module.forward = False, MethodType(forward, module)
