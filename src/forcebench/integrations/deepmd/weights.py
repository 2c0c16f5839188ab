"""deepmd-kit's `se_e2_a` checkpoints as `DeepPot`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from forcebench.errors import InputError
from forcebench.integrations.common.options import chosen, places, require, require_unset
from forcebench.integrations.common.plain import PlainCheckpoint, Settings
from forcebench.models.deepmd import DeepPot

MODELS = {"deepmd": DeepPot}
ACTIVATIONS = {name: name for name in ("tanh", "silu", "sigmoid")}
ACTIVATIONS |= {"linear": "identity", "none": "identity"}

# Settings that we implement, or that steer only how upstream initialises and trains.
_NETWORK = ("type", "neuron", "resnet_dt", "activation_function", "precision", "trainable", "seed")
_DESCRIPTOR = (*_NETWORK, "rcut", "rcut_smth", "sel", "axis_neuron", "type_one_side")
_DESCRIPTOR_TRAINING = ("set_davg_zero", "ntypes", "type_map")
_FITTING = (*_NETWORK, "rcond", "atom_ener", "ntypes", "type_map", "dim_descrpt")
_MODEL = ("type", "type_map", "descriptor", "fitting_net", "preset_out_bias")
_MODEL_NOTES = ("info", "model_branch_alias")
_MODEL_TRAINING = ("data_stat_nbatch", "data_stat_protect", "data_bias_nsample", "finetune_head")
_ONLY_WITH_TABLE = ("srtab_add_bias", "smin_alpha", "sw_rmin", "sw_rmax")
_ONLY_WITH_BRIDGING = ("bridging_r_inner", "bridging_r_outer")

_RESOLVED = ("neuron", "resnet_dt", "activation_function")
_RESOLVED_DESCRIPTOR = (*_RESOLVED, "rcut", "rcut_smth", "sel", "axis_neuron", "type_one_side")

_BLOCK = "atomic_model.descriptor.sea"
_HEAD = "atomic_model.fitting_net"


def check_energy_model(model: Settings, also_fitted: Sequence[str] = ()) -> None:
    """All but the descriptor and the activations."""
    require("type", model.get("type", "standard"), "standard")
    harmless = (*_MODEL_NOTES, *_MODEL_TRAINING, *_ONLY_WITH_TABLE, *_ONLY_WITH_BRIDGING)
    require_unset("", model, (*_MODEL, *harmless))
    fitting = model["fitting_net"]
    require("fitting_net.type", fitting.get("type", "ener"), "ener")
    require_unset("fitting_net.", fitting, (*_FITTING, *also_fitted))
    if any(energy is not None for energy in fitting.get("atom_ener") or []):
        raise InputError("the model sets fitting_net.atom_ener, which is not implemented")


def check(model: Settings) -> None:
    check_energy_model(model)
    descriptor = model["descriptor"]
    require("descriptor.type", descriptor["type"], "se_e2_a", "se_a")
    require_unset("descriptor.", descriptor, (*_DESCRIPTOR, *_DESCRIPTOR_TRAINING))
    for name in ("descriptor", "fitting_net"):
        activation = model[name].get("activation_function", "tanh").lower()
        require(f"{name}.activation_function", activation, *ACTIVATIONS)


def resolved(given: Settings, model: Any) -> Settings:
    """With upstream's defaults, from its model, for whatever the input file left out."""
    parts = {
        "descriptor": (model.get_descriptor().sea, _RESOLVED_DESCRIPTOR),
        "fitting_net": (model.get_fitting_net(), _RESOLVED),
    }
    return given | {
        section: given[section] | {name: getattr(part, name) for name in names}
        for section, (part, names) in parts.items()
    }


def elements(settings: Settings) -> list[int]:
    return sorted(settings["numbers"])


def build(checkpoint: PlainCheckpoint, wanted: Sequence[int]) -> nn.Module:
    """Always with every element: the empty slots of an absent one still add to the descriptor."""
    settings = checkpoint.settings
    check(settings["model"])
    places(wanted, settings["numbers"])
    descriptor, fitting = settings["model"]["descriptor"], settings["model"]["fitting_net"]
    for name in ("mean", "stddev"):
        sections = np.split(checkpoint.arrays[f"{_BLOCK}.{name}"], np.cumsum(descriptor["sel"]), 1)
        if any((section != section[:, :1]).any() for section in sections):
            raise InputError(f"the descriptor's {name} differs between slots of one element")
    order = places(elements(settings), settings["numbers"])
    return DeepPot(
        elements(settings),
        cutoff=descriptor["rcut"],
        smooth_from=descriptor["rcut_smth"],
        embedding=descriptor["neuron"],
        axis=descriptor["axis_neuron"],
        fitting=fitting["neuron"],
        slots=[descriptor["sel"][index] for index in order],
        within_slots=settings.get("within_slots", True),
        one_side=descriptor["type_one_side"],
        embedding_time_steps=descriptor["resnet_dt"],
        fitting_time_steps=fitting["resnet_dt"],
        embedding_activation=ACTIVATIONS[descriptor["activation_function"].lower()],
        fitting_activation=ACTIVATIONS[fitting["activation_function"].lower()],
    )


def references(upstream: dict[str, Tensor]) -> Tensor:
    return upstream[f"{_HEAD}.bias_atom_e"].flatten() + upstream["atomic_model.out_bias"].flatten()


def state(
    settings: Settings, upstream: dict[str, Tensor], wanted: Sequence[int]
) -> dict[str, Tensor]:
    descriptor, fitting = settings["model"]["descriptor"], settings["model"]["fitting_net"]
    order = places(wanted, settings["numbers"])
    native = {"references": chosen(references(upstream), order)}
    for name, source in (("mean", "mean"), ("std", "stddev")):
        table = chosen(upstream[f"{_BLOCK}.{source}"], order)
        sections = table.split(descriptor["sel"], dim=1)
        # An element without slots has no statistics, and never uses the ones it gets here.
        filled = [section if section.numel() else table for section in sections]
        native[name] = torch.stack([filled[index].mean(1) for index in order], dim=1)

    def stack(name: str, block: str, networks: list[int], layer: int, kind: str) -> None:
        sources = [f"{block}.filter_layers.networks.{n}.layers.{layer}.{kind}" for n in networks]
        if sources[0] in upstream:
            native[name] = torch.stack([upstream[source] for source in sources])

    pairs = [neighbour * len(order) + centre for centre in order for neighbour in order]
    for name, block, networks, depth in (
        (
            "embedding",
            _BLOCK,
            order if descriptor["type_one_side"] else pairs,
            descriptor["neuron"],
        ),
        ("fitting", _HEAD, order, fitting["neuron"]),
    ):
        for layer in range(len(depth)):
            stack(f"{name}.layers.{layer}.linear.weight", block, networks, layer, "matrix")
            stack(f"{name}.layers.{layer}.linear.bias", block, networks, layer, "bias")
            stack(f"{name}.layers.{layer}.step", block, networks, layer, "idt")
    stack("output.weight", _HEAD, order, len(fitting["neuron"]), "matrix")
    stack("output.bias", _HEAD, order, len(fitting["neuron"]), "bias")
    return native
