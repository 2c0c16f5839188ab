"""The architecture of a mace-torch model, read from its modules: the file stores no settings."""

from typing import Any

import torch
from torch import nn

from forcebench.integrations.common.options import require, require_throughout
from forcebench.integrations.common.plain import Arrays, Settings
from forcebench.integrations.mace.weights import BLOCKS

_PARTS = (
    *("node_embedding", "radial_embedding", "spherical_harmonics", "pair_repulsion_fn"),
    *("interactions", "products", "readouts", "atomic_energies_fn", "scale_shift"),
)
_SWITCHES = {
    "apply_cutoff": True,
    "use_so3": False,
    "use_agnostic_product": False,
    "use_last_readout_only": False,
    "normalize": True,
}


def _kind(module: object) -> str:
    return type(module).__name__


def describe(model: Any) -> Settings:
    require("class", _kind(model), "MACE", "ScaleShiftMACE")
    for name, _ in model.named_children():
        require("module", name, *_PARTS)
    require("edge_irreps", str(getattr(model, "edge_irreps", None)), "None")
    require_throughout(model, **_SWITCHES)
    numbers = model.atomic_numbers.tolist()
    require("atomic_numbers", numbers, list(dict.fromkeys(numbers)))
    heads = [str(head) for head in getattr(model, "heads", ["Default"])]

    radial = model.radial_embedding
    transform = _kind(radial.distance_transform) if hasattr(radial, "distance_transform") else None
    require("radial_type", _kind(radial.bessel_fn), "BesselBasis")
    require("distance_transform", transform, None, "AgnesiTransform", "SoftTransform")
    power = int(radial.cutoff_fn.p)
    require("cutoff_fn.r_max", float(radial.cutoff_fn.r_max), float(model.r_max))
    if repulsion := hasattr(model, "pair_repulsion"):
        require("pair_repulsion_fn.p", int(model.pair_repulsion_fn.p), power)

    for block in model.interactions:
        require("interaction", _kind(block), *BLOCKS)
        require("conv_tp", _kind(block.conv_tp), "TensorProduct")
    channels = model.node_embedding.linear.irreps_out.dim
    layers = [_layer(model, index, channels) for index in range(len(model.interactions))]
    network = model.interactions[0].conv_tp_weights
    last = model.readouts[-1]
    if len(layers) > 1:
        require("readout", _kind(last), "NonLinearReadoutBlock")
        require("gate", _kind(last.non_linearity.acts[0]), "normalize2mom")
    activations = [module for module in model.modules() if _kind(module) == "normalize2mom"]
    for activation in activations:
        require("gate", _name_of_activation(activation.f), "silu")
    return {
        "numbers": numbers,
        "heads": heads,
        "cutoff": float(model.r_max),
        "channels": channels,
        "max_l": model.spherical_harmonics.irreps_out.lmax,
        "layers": layers,
        "radial_widths": list(network.hs[:-1]),
        "readout_hidden": last.linear_1.irreps_out.dim // len(heads) if len(layers) > 1 else 1,
        "envelope_power": power,
        "agnesi": transform == "AgnesiTransform",
        "soft": transform == "SoftTransform",
        "repulsion": repulsion,
        "silu_norm": float(activations[0].cst) if activations else 1.0,
    }


def _name_of_activation(function: Any) -> str:
    """Another function of that name may differ only on values that no check has met."""
    if function is nn.functional.silu or type(function) is nn.SiLU:
        return "silu"
    return repr(function)


def _layer(model: Any, index: int, channels: int) -> Settings:
    block, product = model.interactions[index], model.products[index]
    irreps = product.linear.irreps_out
    natural = "+".join(f"{channels}x{ell}{'eo'[ell % 2]}" for ell in range(irreps.lmax + 1))
    require("hidden_irreps", str(irreps), natural)
    if index == len(model.products) - 1:
        require("keep_last_layer_irreps", irreps.lmax > 0, False)
    if BLOCKS[_kind(block)][0]:
        require("use_sc", product.use_sc, True)
    require("contraction", _kind(product.symmetric_contractions), "SymmetricContraction")
    return {
        "block": _kind(block),
        "neighbours": float(block.avg_num_neighbors),
        "paths": [_degrees(block.conv_tp, path) for path in block.conv_tp.instructions],
        "out_l": irreps.lmax,
        "correlation": product.symmetric_contractions.contractions[0].correlation,
    }


def _degrees(product: Any, path: Any) -> list[int]:
    ends = product.irreps_in1[path.i_in1], product.irreps_in2[path.i_in2]
    return [irrep.l for _, irrep in (*ends, product.irreps_out[path.i_out])]


@torch.no_grad()
def wigner_blocks(model: Any) -> Arrays:
    """The coupling tensors, measured: the file's generated code holds them, in several forms."""
    blocks, like = {}, next(x for x in model.parameters() if x.numel())
    for block in model.interactions:
        product = block.conv_tp
        for path in product.instructions:
            l1, l2, l3 = _degrees(product, path)
            n1, n2, n3 = 2 * l1 + 1, 2 * l2 + 1, 2 * l3 + 1
            start1 = product.irreps_in1.slices()[path.i_in1].start  # of the first channel
            start2 = product.irreps_in2.slices()[path.i_in2].start
            start3 = product.irreps_out.slices()[path.i_out].start
            features = torch.eye(product.irreps_in1.dim)[start1 : start1 + n1].to(like)
            harmonics = torch.eye(product.irreps_in2.dim)[start2 : start2 + n2].to(like)
            weights = like.new_ones(n1 * n2, product.weight_numel)
            out = product(features.repeat_interleave(n2, 0), harmonics.repeat(n1, 1), weights)
            coupling = out[:, start3 : start3 + n3].reshape(n1, n2, n3)
            blocks[f"wigner.{l1}.{l2}.{l3}"] = coupling.cpu().double().numpy() / n3**0.5
    return blocks
