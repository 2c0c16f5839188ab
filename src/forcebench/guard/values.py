"""Whether tensors still hold the same values, at the cost of one wait for each GPU.

A version counter would miss a write through `.data`. Bits are compared, so NaN equals NaN.
"""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter

import numpy as np
import torch
from torch import Tensor

from forcebench._torch.dispatch import is_traced, is_transformed

_OUTLINE = attrgetter("shape", "dtype", "device")
_WHOLE_NUMBERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_COMPARED_IN_PLACE = 2**15  # bytes; on a CPU, copying a larger tensor costs more than its own op

# Each group is compared in one op. It holds a list of flat views for each size of element.
_Groups = list[list[list[Tensor]]]


class StoredValues:
    def __init__(self, tensors: Sequence[Tensor]) -> None:
        tensors = _dense(tensors)
        self._outline = list(map(_OUTLINE, tensors))
        self._views = _addresses(tensors), _grouped(tensors)
        self._bits = [_joined(group).clone() for group in self._views[1]]

    def equal(self, tensors: Sequence[Tensor]) -> bool:
        if list(map(_OUTLINE, tensors := _dense(tensors))) != self._outline:
            return False
        (then, groups), now = self._views, _addresses(tensors)
        if now != then:
            if now[1] != then[1]:
                return False
            self._views = now, (groups := _grouped(tensors))
        return all(map(_equal, map(_joined, groups), self._bits))


def _equal(first: Tensor, second: Tensor) -> bool:
    if first.is_cpu and not (is_traced() or is_transformed()):
        return np.array_equal(first.numpy(), second.numpy())  # torch's loop is not vectorised
    return torch.equal(first, second)


def _dense(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [x if x.layout is torch.strided else x.detach().to_dense() for x in tensors]


def _addresses(tensors: Sequence[Tensor]) -> tuple[list[int], list[tuple[int, ...]]]:
    """While these stay, so do the views: making them anew would take ops for each tensor."""
    return list(map(Tensor.data_ptr, tensors)), list(map(Tensor.stride, tensors))


def _grouped(tensors: Sequence[Tensor]) -> _Groups:
    groups: dict[object, dict[int, list[Tensor]]] = defaultdict(lambda: defaultdict(list))
    for place, x in enumerate(tensors):
        if x.numel():
            # All the memory from its first element to its last, whatever the strides.
            span = 1 + sum((n - 1) * step for n, step in zip(x.shape, x.stride(), strict=True))
            size = min(x.element_size(), 8)
            flat = x.detach().as_strided((span,), (1,)).view(_WHOLE_NUMBERS[size])
            alone = x.is_cpu and flat.nbytes > _COMPARED_IN_PLACE
            groups[place if alone else x.device][size].append(flat)
    return [list(group.values()) for group in groups.values()]


def _joined(group: list[list[Tensor]]) -> Tensor:
    parts = [views[0] if len(views) == 1 else torch.cat(views) for views in group]
    return parts[0] if len(parts) == 1 else torch.cat([x.view(torch.uint8) for x in parts])
