"""The adapters of `mace_run_train --lora`. Each adds a product of two matrices to a weight."""

from itertools import accumulate
from math import prod
from typing import Any

import torch
from torch import Tensor, nn

from forcebench.integrations.common.plain import Settings


def adapters(model: nn.Module) -> Settings:
    """By path: the factor of a radial layer's product, or the blocks of a linear map."""
    found: Settings = {}
    for path, module in model.named_modules():
        # Only its own training call drops what an adapter keeps for inference, so we have to.
        if type(module).__name__ == "LoRAFCLayer":
            found[path] = module.scaling
            vars(module)["_cached_delta"] = None
        elif type(module).__name__ == "LoRAO3Linear":
            found[path] = _blocks(module)
            vars(module)["_cached_merged_weight"] = None
    return found


def _blocks(module: Any) -> list[tuple[int, int, tuple[int, int, int], float]]:
    """For each of the base's blocks: where its two factors start, their sizes, and their scale."""
    downs, ups = (_by_start(linear) for linear in (module.lora_A, module.lora_B))
    blocks = []
    for base in module.base.instructions:
        first, down = next((n, x) for n, x in downs if x.i_in == base.i_in)
        second, up = next((n, x) for n, x in ups if (x.i_in, x.i_out) == (down.i_out, base.i_out))
        scale = module.scaling * down.path_weight * up.path_weight / base.path_weight
        blocks.append((first, second, (*down.path_shape, up.path_shape[1]), scale))
    return blocks


def _by_start(linear: Any) -> list[tuple[int, Any]]:
    starts = accumulate((prod(path.path_shape) for path in linear.instructions), initial=0)
    return list(zip(starts, linear.instructions, strict=False))


def merged(found: Settings, upstream: dict[str, Tensor]) -> dict[str, Tensor]:
    """With each adapted weight under the name that it has without adapters."""
    upstream = dict(upstream)
    for path, adapter in found.items():
        if isinstance(adapter, float):
            change = (adapter * upstream[f"{path}.lora_A"]) @ upstream[f"{path}.lora_B"]
        else:
            down, up = (upstream[f"{path}.lora_{name}.weight"] for name in "AB")
            products = (
                (scale * down[first : first + m * rank].view(m, rank))
                @ up[second : second + rank * n].view(rank, n)
                for first, second, (m, rank, n), scale in adapter
            )
            change = torch.cat([product.flatten() for product in products])
        upstream[f"{path}.weight"] = upstream[f"{path}.base.weight"] + change
    return upstream
