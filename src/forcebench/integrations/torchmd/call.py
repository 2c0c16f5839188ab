"""TorchMD-Net's TensorNet and graph network."""

from copy import copy
from typing import Any

import torch
from torch import Tensor, nn

from forcebench.core.derivatives import Outputs
from forcebench.errors import Unsupported
from forcebench.integrations.common.adapter import (
    Adapter,
    Arguments,
    Request,
    batch_of,
    few_atoms,
    rattled,
)
from forcebench.integrations.common.options import require
from forcebench.integrations.common.plain import Settings
from forcebench.integrations.torchmd import weights as torchmd
from forcebench.integrations.torchmd.plain_path import plain_path

# Upstream's classes, as (family, its name for the architecture).
_BODIES = {"TensorNet": ("tensornet", "tensornet"), "TorchMD_GN": ("schnet", "graph-network")}
_ATTRIBUTES = ("activation", "rbf_type", "num_rbf", "num_layers", "cutoff_lower", "cutoff_upper")


class TorchMDAdapter(Adapter):
    set_by_each_call = ("output_model.dim_size",)

    def describe(self, model: Any) -> Settings:
        """The model keeps no hyperparameters, so they are read from its modules."""
        body, head = model.representation_model, model.output_model
        require("representation_model", type(body).__name__, *_BODIES)
        require("output_model", type(head).__name__, "Scalar")
        family, architecture = _BODIES[type(body).__name__]
        settings = {name: getattr(body, name) for name in _ATTRIBUTES} | {
            "family": family,
            "model": architecture,
            "output_model": "Scalar",
            "output_mlp_num_layers": len(head.output_network.layers) // 2 - 1,
            "reduce_op": head.reduce_op,
            "atom_filter": -1,  # a filter would be the class of the body
            "prior_model": [type(prior).__name__ for prior in model.prior_model or []],
            "embedding_dimension": body.hidden_channels,
            "trainable_rbf": False,  # either way, the values are the package's tensors
        }
        if family == "schnet":
            settings |= {"aggr": body.aggr, "max_z": body.max_z}
            settings["neighbor_embedding"] = body.neighbor_embedding is not None
        else:
            settings["max_z"] = body.tensor_embedding.emb.num_embeddings
            settings["equivariance_invariance_group"] = body.equivariance_invariance_group
        torchmd.check(family, settings)
        settings["references"] = torchmd.references(model)
        return settings | {"elements": torchmd.elements(settings)}

    def read(self, model: Any, call: Arguments) -> Request:
        numbers, positions, structure = call["z"], call["pos"], _structure(call)
        if call["q"] is not None and (call["q"].requires_grad or call["q"].any()):
            raise Unsupported("a total charge is not implemented")
        if call["box"] is not None and call["box"].requires_grad:
            raise Unsupported("the box is differentiated")
        if positions.dtype != model.std.dtype:
            raise Unsupported("the batch has another dtype than the model")
        # The package's own search, so that its limits and its nearest images stay as they are.
        search = copy(model.representation_model.distance)
        search.return_vecs = True
        with torch.no_grad():
            edges, _, inwards = search(positions.detach(), structure, call["box"])
            real = edges[0] != edges[1]  # neither a loop nor padding
            edges = edges[:, real]
            offsets = positions[edges[0]] - positions[edges[1]] - inwards[real]
        if model.derivative:
            positions.requires_grad_()
        if not (count := call.get("num_systems")):
            # As its own forward does: a later torch.compile or CUDA graph relies on it.
            count = model.output_model.dim_size = int(structure.max()) + 1
        batch = batch_of(numbers, structure, positions, edges, offsets, count)
        return Request(batch, _answer, model.derivative, False, model.training)

    def probes(self, model: Any, call: Arguments) -> list[Arguments]:
        atoms, structures, structure = few_atoms(call["pos"], _structure(call))
        box = call["box"]
        cut = {"z": call["z"][atoms], "pos": rattled(call["pos"][atoms]), "batch": structure}
        cut["box"] = box[structures] if box is not None and box.ndim == 3 else box
        return [dict.fromkeys(call) | cut]

    def quantities(self, result: Any) -> Outputs:
        return dict(zip(("energy", "forces"), result, strict=True))

    def for_proof(self, copy: Any, dtype: torch.dtype) -> nn.Module:
        copy.derivative = True
        for module in copy.modules():
            if hasattr(module, "opt"):
                module.opt = False
        return super().for_proof(copy, dtype)

    def reference(self, copy: nn.Module, call: Arguments) -> Any:
        """On its PyTorch path: its Warp kernels hold float32 constants, in float64 too."""
        with plain_path():
            return super().reference(copy, call)


def _structure(call: Arguments) -> Tensor:
    return torch.zeros_like(call["z"]) if call["batch"] is None else call["batch"]


def _answer(outputs: Outputs) -> tuple[Tensor, Tensor]:
    return outputs["energy"][:, None], outputs.get("forces", torch.empty(0))
