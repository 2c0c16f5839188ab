"""torchmd-net's checkpoints as `TensorNet` and `SchNet`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from forcebench.integrations.common.options import chosen, places
from forcebench.integrations.common.plain import PlainCheckpoint, Settings
from forcebench.integrations.torchmd.architecture import ACTIVATIONS, check
from forcebench.models.schnet import SchNet
from forcebench.models.tensornet import TensorNet

MODELS = {"tensornet": TensorNet, "schnet": SchNet}
_HEAVIEST = 118
_BODY = "representation_model"


def elements(settings: Settings) -> list[int]:
    return list(range(1, min(settings["max_z"], *settings["references"].values(), _HEAVIEST + 1)))


def build(checkpoint: PlainCheckpoint, wanted: Sequence[int]) -> nn.Module:
    settings = checkpoint.settings
    check(checkpoint.family, settings)
    places(wanted, elements(settings))
    shared: dict[str, Any] = {
        "cutoff": settings["cutoff_upper"],
        "channels": settings["embedding_dimension"],
        "layers": settings["num_layers"],
        "radial_functions": settings["num_rbf"],
        "radial_basis": settings["rbf_type"],
        "trainable_basis": settings["trainable_rbf"],
        "activation": ACTIVATIONS[settings["activation"]],
    }
    if checkpoint.family == "schnet":
        return SchNet(wanted, neighbour_embedding=settings["neighbor_embedding"], **shared)
    return TensorNet(wanted, group=settings["equivariance_invariance_group"], **shared)


def state(
    settings: Settings, upstream: dict[str, Tensor], wanted: Sequence[int]
) -> dict[str, Tensor]:
    rows = list(wanted)
    native = {"head.mean": upstream["mean"].reshape(()), "head.std": upstream["std"].reshape(())}
    native["head.references"] = sum(
        (chosen(upstream[name][:, 0], rows) for name in settings["references"]),
        start=upstream["mean"].new_zeros(len(rows)),
    )
    basis = f"{_BODY}.distance_expansion"
    if settings["rbf_type"] == "gauss":
        native["basis.centres"] = upstream[f"{basis}.offset"]
        native["basis.sharpness"] = -upstream[f"{basis}.coeff"]
    else:
        native["basis.centres"] = upstream[f"{basis}.means"]
        native["basis.sharpness"] = upstream[f"{basis}.betas"]

    renamed = {f"head.network.{n}": f"output_model.output_network.layers.{n}" for n in (0, 2)}
    is_tensornet = settings["model"] == "tensornet"
    body = (_tensornet_names if is_tensornet else _schnet_names)(settings["num_layers"])
    renamed |= {name: f"{_BODY}.{source}" for name, source in body.items()}
    for name, source in renamed.items():
        for kind in ("weight", "bias"):
            if (tensor := upstream.get(f"{source}.{kind}")) is not None:
                native[f"{name}.{kind}"] = (
                    chosen(tensor, rows) if name.endswith("embedding") else tensor
                )
    return native | (_tensornet_stacks(settings["num_layers"], upstream) if is_tensornet else {})


def _schnet_names(layers: int) -> dict[str, str]:
    names = {
        "embedding": "embedding",
        "neighbour_embedding.embedding": "neighbor_embedding.embedding",
        "neighbour_embedding.filter": "neighbor_embedding.distance_proj",
        "neighbour_embedding.combine": "neighbor_embedding.combine",
    }
    in_layer = {
        "filter.0": "mlp.0",
        "filter.2": "mlp.2",
        "send": "conv.lin1",
        "update.0": "conv.lin2",
        "update.2": "lin",
    }
    for layer in range(layers):
        names |= {
            f"interactions.{layer}.{a}": f"interactions.{layer}.{b}" for a, b in in_layer.items()
        }
    return names


def _tensornet_names(layers: int) -> dict[str, str]:
    names = {
        "embedding.embedding": "tensor_embedding.emb",
        "embedding.pair": "tensor_embedding.emb2",
        "embedding.gate.0": "tensor_embedding.init_norm",
        "embedding.gate.1": "tensor_embedding.linears_scalar.0",
        "embedding.gate.3": "tensor_embedding.linears_scalar.1",
        "readout.0": "out_norm",
        "readout.1": "linear",
    }
    for layer in range(layers):
        for n in range(3):
            names[f"interactions.{layer}.filter.{2 * n}"] = f"layers.{layer}.linears_scalar.{n}"
    return names


def _tensornet_stacks(layers: int, upstream: dict[str, Tensor]) -> dict[str, Tensor]:
    """Upstream keeps a layer for each of a tensor's three parts, where we keep one for all."""

    def mixing(block: str, start: int) -> Tensor:
        names = (f"{_BODY}.{block}.linears_tensor.{start + part}.weight" for part in range(3))
        return torch.stack([upstream[name].T for name in names])

    native = {"embedding.mix.weight": mixing("tensor_embedding", 0)}
    for kind in ("weight", "bias"):
        names = (f"{_BODY}.tensor_embedding.distance_proj{part}.{kind}" for part in (1, 2, 3))
        native[f"embedding.filter.{kind}"] = torch.cat([upstream[name] for name in names])
    for layer in range(layers):
        native[f"interactions.{layer}.send.weight"] = mixing(f"layers.{layer}", 0)
        native[f"interactions.{layer}.update.weight"] = mixing(f"layers.{layer}", 3)
    return native
