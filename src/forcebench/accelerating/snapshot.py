"""Whether a model is still the one that was proved: only its weights' values may have moved."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from forcebench._torch.modules import FX_LINE_NUMBERS
from forcebench.compiler.reads import Reads


class Snapshot:
    def __init__(
        self,
        model: nn.Module,
        unwatched: Sequence[str] = ("training",),
        is_built_in: Callable[[str], bool] = lambda name: False,
    ) -> None:
        names = (*unwatched, FX_LINE_NUMBERS)
        paths = [f"{path}." if path else "" for path, _ in model.named_modules()]
        self._reads = Reads(model, {path + name for path in paths for name in names})
        # Kept alive, so that no other tensor can take one of their ids.
        self._tensors = self._reads.tensors() or []
        self._outline = _outline(self._tensors)
        self._values = [
            (x, x.detach().clone())
            for path, x in zip(self._reads.tensor_paths, self._tensors, strict=True)
            if x.numel() and (not isinstance(x, nn.Parameter) or is_built_in(path))
        ]

    def holds(self) -> bool:
        tensors = self._reads.tensors()
        return (
            tensors is not None
            and _outline(tensors) == self._outline
            and all(torch.equal(*pair) for pair in self._values)
        )


def _outline(tensors: list[Tensor]) -> list[object]:
    return [(id(x), x.shape, x.dtype, x.device) for x in tensors]
