"""mace-torch's models as `MACE`."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from forcebench.integrations.common.options import chosen, places
from forcebench.integrations.common.plain import PlainCheckpoint, Settings
from forcebench.integrations.mace.lora import merged
from forcebench.models.mace import MACE
from forcebench.models.mace.couplings import NOISE, Couplings

MODELS = {"mace": MACE}
# Upstream's interaction blocks, as (residual, density).
BLOCKS = {
    "RealAgnosticInteractionBlock": (False, False),
    "RealAgnosticResidualInteractionBlock": (True, False),
    "RealAgnosticDensityInteractionBlock": (False, True),
    "RealAgnosticDensityResidualInteractionBlock": (True, True),
}
_TRANSFORM = "radial_embedding.distance_transform"


def elements(settings: Settings) -> list[int]:
    return sorted(settings["numbers"])


def build(checkpoint: PlainCheckpoint, wanted: Sequence[int]) -> nn.Module:
    settings, arrays = checkpoint.settings, checkpoint.arrays
    places(wanted, settings["numbers"])
    layers = settings["layers"]
    wigner, products = {}, {}
    for index, layer in enumerate(layers):
        for l1, l2, l3 in layer["paths"]:
            wigner[l1, l2, l3] = arrays[f"wigner.{l1}.{l2}.{l3}"]
        for ell in range(layer["out_l"] + 1):
            for degree in range(1, layer["correlation"] + 1):
                basis = arrays[f"{_contraction(index, ell)}.U_matrix_{degree}"]
                factors = [(settings["max_l"] + 1) ** 2] * degree
                products[ell, degree] = basis.reshape(2 * ell + 1, *factors, -1)
    agnesi = (
        [float(arrays[f"{_TRANSFORM}.{name}"]) for name in "aqp"] if settings["agnesi"] else None
    )
    soft = float(arrays[f"{_TRANSFORM}.alpha"]) if settings.get("soft") else None
    has_radii = settings["agnesi"] or settings.get("soft") or settings["repulsion"]
    return MACE(
        wanted,
        cutoff=settings["cutoff"],
        channels=settings["channels"],
        hidden_l=layers[0]["out_l"],
        max_l=settings["max_l"],
        correlation=[layer["correlation"] for layer in layers],
        layers=len(layers),
        radial_functions=settings["radial_widths"][0],
        radial_hidden=settings["radial_widths"][1:],
        residual=[BLOCKS[layer["block"]][0] for layer in layers],
        density=[BLOCKS[layer["block"]][1] for layer in layers],
        neighbours=[layer["neighbours"] for layer in layers],
        readout_hidden=settings["readout_hidden"],
        envelope_power=settings["envelope_power"],
        agnesi=agnesi,
        soft=soft,
        repulsion=settings["repulsion"],
        radii=[1.0] * len(wanted) if has_radii else (),  # the state brings the values
        couplings=Couplings(wigner, products, settings["silu_norm"], settings.get("noise", NOISE)),
    )


def state(
    settings: Settings, upstream: dict[str, Tensor], wanted: Sequence[int]
) -> dict[str, Tensor]:
    """With several `kept_heads`, each readout has an output for each, and so has its scale."""
    upstream = merged(settings.get("lora", {}), upstream)
    rows, known = places(wanted, settings["numbers"]), len(settings["numbers"])
    heads, kept = len(settings.get("heads", [0])), settings.get("kept_heads", [0])
    embedding = upstream["node_embedding.linear.weight"].view(known, settings["channels"])
    references = upstream["atomic_energies_fn.atomic_energies"].reshape(-1, known)
    ones = embedding.new_ones(heads)
    native = {
        "embedding": _of_elements(embedding, rows),
        "references": chosen(chosen(references, kept), rows, axis=1).squeeze(0),
        "scale": chosen(upstream.get("scale_shift.scale", ones).flatten(), kept).squeeze(0),
        "shift": chosen(upstream.get("scale_shift.shift", 0 * ones).flatten(), kept).squeeze(0),
        "basis.frequencies": upstream["radial_embedding.bessel_fn.bessel_weights"],
        "basis.prefactor": upstream["radial_embedding.bessel_fn.prefactor"],
    }
    native["basis.radii"] = ones.new_zeros(0)
    if settings["repulsion"]:
        radii = chosen(upstream["pair_repulsion_fn.covalent_radii"], wanted)
        native["repulsion.radii"] = radii
        native["repulsion.amplitudes"] = upstream["pair_repulsion_fn.c"]
        native["repulsion.screening_exponent"] = upstream["pair_repulsion_fn.a_exp"]
        native["repulsion.screening_length"] = upstream["pair_repulsion_fn.a_prefactor"]
        native["basis.radii"] = radii
    if settings["agnesi"] or settings.get("soft"):
        native["basis.radii"] = chosen(upstream[f"{_TRANSFORM}.covalent_radii"], wanted)
    for index in range(len(settings["layers"])):
        layer = _layer(settings, upstream, index, rows)
        native |= {f"layers.{index}.{name}": tensor for name, tensor in layer.items()}
        readout = _readout(upstream, f"readouts.{index}", settings["channels"], heads, kept)
        native |= {f"readouts.{index}.weights.{n}": weight for n, weight in enumerate(readout)}
    return native


def _readout(
    upstream: dict[str, Tensor], name: str, channels: int, heads: int, kept: list[int]
) -> list[Tensor]:
    """Each head has hidden units of its own; upstream masks those of the others."""
    if (linear := upstream.get(f"{name}.linear.weight")) is not None:
        return [chosen(linear.view(channels, heads), kept, axis=1)]
    hidden = upstream[f"{name}.linear_1.weight"].view(channels, heads, -1)
    last = upstream[f"{name}.linear_2.weight"].view(heads, -1, heads)
    own = torch.block_diag(*(last[head, :, head, None] for head in kept))
    return [chosen(hidden, kept, axis=1).flatten(1), own * (len(kept) / heads) ** 0.5]


def _layer(
    settings: Settings, upstream: dict[str, Tensor], index: int, rows: list[int]
) -> dict[str, Tensor]:
    """e3nn stores each linear map flat: block after block, by rising l, as (in, out)."""
    layer, block = settings["layers"][index], f"interactions.{index}"
    channels, known, paths = settings["channels"], len(settings["numbers"]), layer["paths"]
    skip = upstream[f"{block}.skip_tp.weight"].view(-1, channels, known, channels)
    native = {
        "send.weight": upstream[f"{block}.linear_up.weight"].view(-1, channels, channels),
        "update.weight": upstream[f"products.{index}.linear.weight"].view(-1, channels, channels),
        "skip.weight": _of_elements(skip.transpose(1, 2), rows, axis=1),
    }
    if BLOCKS[layer["block"]][1]:
        native["density.weights.0"] = upstream[f"{block}.density_fn.layer0.weight"]

    depth = len(settings["radial_widths"])
    for n in range(depth):
        native[f"radial.weights.{n}"] = upstream[f"{block}.conv_tp_weights.layer{n}.weight"]
    # We order the paths by output l. So does upstream, but files from its first releases do not.
    order = sorted(range(len(paths)), key=lambda path: (paths[path][2], *paths[path][:2]))
    last = f"radial.weights.{depth - 1}"
    native[last] = chosen(native[last].unflatten(1, (-1, channels)), order, axis=1).flatten(1)

    counts = [sum(path[2] == ell for path in paths) for ell in range(settings["max_l"] + 1)]
    receive = upstream[f"{block}.linear.weight"].view(-1, channels)
    for ell, part in enumerate(receive.split([count * channels for count in counts])):
        native[f"receive.{ell}"] = part

    highest = layer["correlation"]
    for ell in range(layer["out_l"] + 1):
        for degree in range(1, highest + 1):
            name = "weights_max" if degree == highest else f"weights.{highest - 1 - degree}"
            weights = upstream[f"{_contraction(index, ell)}.{name}"]
            native[f"contraction.weights.{ell * highest + degree - 1}"] = chosen(weights, rows)
    return native


def _contraction(layer: int, ell: int) -> str:
    return f"products.{layer}.symmetric_contractions.contractions.{ell}"


def _of_elements(weights: Tensor, rows: list[int], axis: int = 0) -> Tensor:
    """Maps from the element are divided by the root of how many elements the model has."""
    share = len(rows) / weights.shape[axis]
    return chosen(weights, rows, axis) * share**0.5 if share < 1 else chosen(weights, rows, axis)
