"""TensorNet without its Warp kernels, for which upstream has no switch."""

# mypy: disable-error-code="import-not-found"

from collections.abc import Iterator
from contextlib import contextmanager

from torchmdnet.models import tensornet

_WARP_FUNCTIONS = ("compose_tensor", "decompose_tensor", "tensor_matmul_o3", "tensor_matmul_so3")


def use_plain_path() -> None:
    """What upstream does on import when Warp is missing."""
    tensornet.OPT = False
    for name in _WARP_FUNCTIONS:
        setattr(tensornet, name, getattr(tensornet, f"_{name}"))


@contextmanager
def plain_path() -> Iterator[None]:
    before = {name: getattr(tensornet, name) for name in ("OPT", *_WARP_FUNCTIONS)}
    use_plain_path()
    try:
        yield
    finally:
        vars(tensornet).update(before)
