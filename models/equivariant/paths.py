"""The paths of an e3nn tensor product, with couplings that are measured on the module itself.

Its instructions do not hold them all: their signs differ between e3nn's versions, and a checkpoint
may bring its own.
"""

from copy import deepcopy
from itertools import product
from typing import Any, NamedTuple

import torch

from forcebench._torch.modules import optimized_execution
from forcebench.errors import InputError

from ..mace.couplings import Array, without_noise


class Path(NamedTuple):
    source: int  # the block of the features
    target: int  # the block of the result
    harmonics: slice  # (copies, components) of the second input
    copies: int  # each has its own weights
    coupling: Array  # (feature, harmonic, result), with the normalisation


def require_convolution(module: Any) -> None:
    if not hasattr(module, "irreps_in2"):
        raise InputError(f"a convolution needs an e3nn TensorProduct, not {type(module).__name__}")
    if module.shared_weights:
        raise InputError("a convolution needs weights for each edge: pass shared_weights=False")
    for place, instruction in enumerate(module.instructions):
        if instruction.connection_mode != "uvu" or not instruction.has_weight:
            raise InputError(
                f"every instruction of a convolution must be 'uvu' with a weight, but number "
                f"{place} is {instruction.connection_mode!r}, has_weight={instruction.has_weight}"
            )
    if not module.weight_numel:
        raise InputError("a convolution needs at least one path, and this tensor product has none")


def paths_of(module: Any) -> list[Path]:
    """In the order of the weights."""
    require_convolution(module)
    copy = deepcopy(module).to("cpu", torch.float64)
    irreps = module.irreps_in1, module.irreps_in2, module.irreps_out
    slices = [each.slices() for each in irreps]
    paths, start = [], 0
    for instruction in (each for each in module.instructions if 0 not in each.path_shape):
        (source, second, target), (channels, copies) = instruction[:3], instruction.path_shape
        sizes = [each[place].ir.dim for each, place in zip(irreps, instruction, strict=False)]
        # One row for each pair of components, in the first channel and on this path alone.
        x, y, weights = (
            torch.zeros(sizes[0] * sizes[1], size, dtype=torch.float64, device="cpu")
            for size in (irreps[0].dim, irreps[1].dim, module.weight_numel)
        )
        for row, (i, j) in enumerate(product(range(sizes[0]), range(sizes[1]))):
            x[row, slices[0][source].start + i] = y[row, slices[1][second].start + j] = 1
        weights[:, start] = 1
        with torch.no_grad(), optimized_execution(False):
            result = copy.forward(x, y, weights)[:, slices[2][target]][:, : sizes[2]]
        coupling = without_noise(result.reshape(sizes).numpy())
        paths.append(Path(source, target, slices[1][second], copies, coupling))
        start += channels * copies
    return paths
