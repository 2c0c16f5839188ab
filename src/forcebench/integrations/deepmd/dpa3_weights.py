"""deepmd-kit's DPA-3 checkpoints as `DPA3`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from forcebench.errors import InputError
from forcebench.integrations.common.options import chosen, places, require, require_unset
from forcebench.integrations.common.plain import PlainCheckpoint, Settings
from forcebench.integrations.deepmd import weights as deepmd
from forcebench.integrations.deepmd.weights import elements as elements
from forcebench.models.dpa3 import DPA3

MODELS = {"dpa3": DPA3}
# Settings that we implement, or that change only how upstream initialises, trains and computes.
_DESCRIPTOR = (
    *("type", "repflow", "activation_function", "add_chg_spin_ebd", "default_chg_spin"),
    *("precision", "trainable", "seed", "use_loc_mapping", "ntypes", "type_map"),
)
_REPFLOW = (
    *("n_dim", "e_dim", "a_dim", "nlayers", "axis_neuron", "sequential_update"),
    *("e_rcut", "e_rcut_smth", "e_sel", "a_rcut", "a_rcut_smth", "a_sel", "use_exp_switch"),
    *("a_compress_rate", "a_compress_e_rate", "a_compress_use_split", "edge_init_use_dist"),
    *("use_dynamic_sel", "sel_reduce_factor", "fix_stat_std", "skip_stat", "optim_update"),
    *("update_residual", "update_residual_init", "smooth_edge_update"),
)
# We implement only upstream's default of each.
_FIXED = {"update_angle": True, "update_style": "res_residual", "n_multi_edge_message": 1}
_FITTING = ("numb_fparam", "default_fparam", "dim_case_embd")

_DESCRIPTOR_STATE = "atomic_model.descriptor"
_BLOCK = f"{_DESCRIPTOR_STATE}.repflows"
_HEAD = "atomic_model.fitting_net"


def check(model: Settings) -> None:
    """`model` is the "model" section of upstream's input file."""
    deepmd.check_energy_model(model, _FITTING)
    descriptor, fitting = model["descriptor"], model["fitting_net"]
    require("descriptor.type", descriptor["type"], "dpa3")
    require_unset("descriptor.", descriptor, _DESCRIPTOR)
    require_unset("descriptor.repflow.", descriptor["repflow"], (*_REPFLOW, *_FIXED))
    for name, default in _FIXED.items():
        require(f"descriptor.repflow.{name}", descriptor["repflow"].get(name, default), default)
    for section, option, default in (
        ("descriptor", "add_chg_spin_ebd", "default_chg_spin"),
        ("fitting_net", "numb_fparam", "default_fparam"),
    ):
        if model[section].get(option) and model[section].get(default) is None:
            raise InputError(
                f"the model sets {section}.{option} without {default}, which is not implemented"
            )
    _activation("descriptor", descriptor.get("activation_function", "silu"))
    _activation("fitting_net", fitting.get("activation_function", "tanh"))


def _activation(section: str, name: str) -> str:
    kind, colon, threshold = name.lower().partition(":")
    if kind in ("silut", "custom_silu"):
        return f"silut{colon}{threshold}"
    require(f"{section}.activation_function", name.lower(), *deepmd.ACTIVATIONS, "silut")
    return deepmd.ACTIVATIONS[kind]


def resolved(given: Settings, model: Any) -> Settings:
    """With upstream's defaults, from its model, for whatever the input file left out."""
    descriptor, fitting = model.get_descriptor(), model.get_fitting_net()
    repflow = given["descriptor"]["repflow"] | vars(descriptor.repflow_args)
    own = {name: getattr(descriptor, name) for name in ("activation_function", "default_chg_spin")}
    names = ("neuron", "resnet_dt", "activation_function", *_FITTING)
    return given | {
        "descriptor": given["descriptor"] | own | {"repflow": repflow},
        "fitting_net": given["fitting_net"] | {name: getattr(fitting, name) for name in names},
    }


def build(checkpoint: PlainCheckpoint, wanted: Sequence[int]) -> nn.Module:
    check(model := checkpoint.settings["model"])
    places(wanted, checkpoint.settings["numbers"])
    descriptor, fitting = model["descriptor"], model["fitting_net"]
    flow, std = descriptor["repflow"], checkpoint.arrays[f"{_BLOCK}.stddev"]
    if checkpoint.arrays[f"{_BLOCK}.mean"].any() or (std != std[:, :1]).any():
        raise InputError("the descriptor's mean is not zero, or its stddev differs between slots")
    reduction = flow["sel_reduce_factor"] if flow["use_dynamic_sel"] else 1
    return DPA3(
        wanted,
        cutoff=flow["e_rcut"],
        angle_cutoff=flow["a_rcut"],
        channels=flow["n_dim"],
        edge_channels=flow["e_dim"],
        angle_channels=flow["a_dim"],
        layers=flow["nlayers"],
        axis=flow["axis_neuron"],
        fitting=fitting["neuron"],
        switch="exponential" if flow["use_exp_switch"] else "polynomial",
        switch_width=flow["e_rcut"] - flow["e_rcut_smth"],
        angle_switch_width=flow["a_rcut"] - flow["a_rcut_smth"],
        neighbours=flow["e_sel"] / reduction,
        angle_neighbours=flow["a_sel"] / reduction,
        slots=(flow["e_sel"], flow["a_sel"]),
        activation=_activation("descriptor", descriptor["activation_function"]),
        fitting_activation=_activation("fitting_net", fitting["activation_function"]),
        fitting_time_steps=fitting["resnet_dt"],
        embed_distance=flow["edge_init_use_dist"],
        angle_inputs=_angle_inputs(flow),
        project_inputs=bool(flow["a_compress_rate"]) and not flow["a_compress_use_split"],
        sequential=flow["sequential_update"],
        smooth=flow["smooth_edge_update"],
        conditions=fitting["numb_fparam"] + fitting["dim_case_embd"],
        charge_spin=descriptor["default_chg_spin"] if descriptor.get("add_chg_spin_ebd") else None,
    )


def _angle_inputs(flow: Settings) -> tuple[int, int]:
    if rate := flow["a_compress_rate"]:
        return flow["a_dim"] // rate, flow["a_dim"] // (2 * rate) * flow["a_compress_e_rate"]
    return flow["n_dim"], flow["e_dim"]


def state(
    settings: Settings, upstream: dict[str, Tensor], wanted: Sequence[int]
) -> dict[str, Tensor]:
    flow, fitting = settings["model"]["descriptor"]["repflow"], settings["model"]["fitting_net"]
    order = places(wanted, settings["numbers"])
    native = {
        "references": chosen(deepmd.references(upstream), order),
        "std": chosen(upstream[f"{_BLOCK}.stddev"].mean(1), order),
        "embedding": chosen(_table(upstream, "type_embedding"), order),
        "edge_weight": upstream[f"{_BLOCK}.edge_embd.matrix"],
        "edge_bias": upstream[f"{_BLOCK}.edge_embd.bias"],
    }
    if flow["sequential_update"] or flow["nlayers"] > 1:
        native["angle_weight"] = upstream[f"{_BLOCK}.angle_embd.matrix"]
    if fitting["numb_fparam"] or fitting["dim_case_embd"]:
        native["conditions"] = conditions(upstream)[0]
    if settings["model"]["descriptor"].get("add_chg_spin_ebd"):
        native["charge_spin.charges"] = _table(upstream, "chg_embedding")
        native["charge_spin.spins"] = _table(upstream, "spin_embedding")
        native |= _linear("charge_spin.mix", upstream, f"{_DESCRIPTOR_STATE}.mix_cs_mlp")
    for index in range(flow["nlayers"]):
        own = _layer(flow, upstream, index)
        native |= {f"layers.{index}.{name}": tensor for name, tensor in own.items()}
    network, depth = f"{_HEAD}.filter_layers.networks.0.layers", len(fitting["neuron"])
    for index in range(depth):
        native |= _linear(f"fitting.{index}.linear", upstream, f"{network}.{index}")
        if (step := upstream.get(f"{network}.{index}.idt")) is not None:
            native[f"fitting.{index}.step"] = step
    return native | _linear(f"fitting.{depth}", upstream, f"{network}.{depth}")


def conditions(upstream: dict[str, Tensor], given: Tensor | None = None) -> Tensor:
    """For each row of frame parameters, or for the default: those normalised, then the case."""
    parts = []
    if (mean := upstream.get(f"{_HEAD}.fparam_avg")) is not None:
        rows = upstream[f"{_HEAD}.default_fparam_tensor"][None] if given is None else given
        parts.append((rows - mean) * upstream[f"{_HEAD}.fparam_inv_std"])
    if (case := upstream.get(f"{_HEAD}.case_embd")) is not None:
        parts.append(case.expand(1 if given is None else len(given), -1))
    return torch.cat(parts, 1)


def _table(upstream: dict[str, Tensor], name: str) -> Tensor:
    """Upstream's is a layer on one-hot rows, with a skip connection if the widths allow one."""
    matrix = upstream[f"{_DESCRIPTOR_STATE}.{name}.embedding.embedding_net.layers.0.matrix"]
    rows, width = matrix.shape
    if width not in (rows, 2 * rows):
        return matrix
    identity = torch.eye(rows, dtype=matrix.dtype, device=matrix.device)
    return matrix + identity.repeat(1, width // rows)


def _linear(name: str, upstream: dict[str, Tensor], source: str) -> dict[str, Tensor]:
    native = {f"{name}.weight": upstream[f"{source}.matrix"].T}
    if (bias := upstream.get(f"{source}.bias")) is not None:
        native[f"{name}.bias"] = bias
    return native


def _layer(flow: Settings, upstream: dict[str, Tensor], index: int) -> dict[str, Tensor]:
    """The last layers have weights that cannot reach the energy, and those are left out."""
    layer, native = f"{_BLOCK}.layers.{index}", {}
    later = 2 if flow["sequential_update"] else flow["nlayers"] - 1 - index

    def joined(name: str, source: str, of_angles: bool) -> None:
        matrix = upstream[f"{layer}.{source}.matrix"]
        if of_angles:  # upstream has the sender before the receiver
            _, arm = _angle_inputs(flow)
            own, sender, receiver = matrix.split([len(matrix) - 2 * arm, arm, arm])
            native[f"{name}.weight"] = torch.cat([own, receiver, sender])
        else:  # and the edge after its ends
            native[f"{name}.weight"] = matrix.roll(flow["e_dim"], 0)
        native[f"{name}.bias"] = upstream[f"{layer}.{source}.bias"]

    native |= _linear("nodes.own", upstream, f"{layer}.node_self_mlp")
    native |= _linear("nodes.shape", upstream, f"{layer}.node_sym_linear")
    joined("edges.message", "node_edge_linear", of_angles=False)
    for place, name in enumerate(("own", "shape", "message")):
        native[f"nodes.{name}_step"] = upstream[f"{layer}.n_residual.{place}"]
    if later >= 1:
        joined("edges.update", "edge_self_linear", of_angles=False)
        joined("angles.message", "edge_angle_linear1", of_angles=True)
        native |= _linear("from_angles.linear", upstream, f"{layer}.edge_angle_linear2")
        native["edges.step"] = upstream[f"{layer}.e_residual.0"]
        native["from_angles.step"] = upstream[f"{layer}.e_residual.1"]
        if f"{layer}.a_compress_n_linear.matrix" in upstream:
            native |= _linear("seen_node", upstream, f"{layer}.a_compress_n_linear")
            native |= _linear("seen_edge", upstream, f"{layer}.a_compress_e_linear")
    if later >= 2:
        joined("angles.update", "angle_self_linear", of_angles=True)
        native["angles.step"] = upstream[f"{layer}.a_residual.0"]
    return native
