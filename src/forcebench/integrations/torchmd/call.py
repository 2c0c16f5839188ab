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
)
from forcebench.integrations.common.plain import Settings
from forcebench.integrations.torchmd import weights as torchmd
from forcebench.integrations.torchmd.architecture import describe
from forcebench.integrations.torchmd.plain_path import put_on_plain_path
from forcebench.verify.probes import few_atoms

_ACTIVATIONS = (nn.SiLU, nn.Tanh, nn.Sigmoid)


class TorchMDAdapter(Adapter):
    positions = "pos"
    set_by_each_call = ("output_model.dim_size",)
    torch_layers = (nn.Sequential, nn.Linear, nn.Embedding, nn.LayerNorm, *_ACTIVATIONS)

    def architecture(self, model: Any) -> Settings:
        settings = describe(model)
        return settings | {"elements": torchmd.elements(settings)}

    def read(self, model: Any, call: Arguments) -> Request:
        numbers, positions, structure = call["z"], call["pos"], _structure(call)
        if call["q"] is not None and (call["q"].requires_grad or call["q"].any()):
            raise Unsupported("a total charge is not implemented")
        search = copy(model.representation_model.distance)
        if (search.box if call["box"] is None else call["box"]).requires_grad:
            raise Unsupported("the box is differentiated")
        if positions.dtype != model.std.dtype:
            raise Unsupported("the batch has another dtype than the model")
        # The package's own search, so that its limits and its nearest images stay as they are.
        # It lists each pair's reverse with it, and fails on a list that does not fit.
        search.return_vecs, search.resize_to_fit = True, False
        with torch.no_grad():
            edges, _, inwards = search(positions.detach(), structure, call["box"])
            real = (edges[0] != edges[1]).nonzero()[:, 0]  # neither a loop nor padding
            edges = edges[:, real].long()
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
        cut = {"z": call["z"][atoms], "pos": call["pos"][atoms], "batch": structure}
        cut["box"] = box[structures] if box is not None and box.ndim == 3 else box
        return [dict.fromkeys(call) | cut]

    def quantities(self, result: Any) -> Outputs:
        return dict(zip(("energy", "forces"), result, strict=True))

    def for_check(self, copy: Any, dtype: torch.dtype) -> nn.Module:
        copy.derivative = True
        put_on_plain_path(copy)  # its Warp kernels hold float32 constants, in float64 too
        return copy


def _structure(call: Arguments) -> Tensor:
    return torch.zeros_like(call["z"]) if call["batch"] is None else call["batch"]


def _answer(outputs: Outputs) -> tuple[Tensor, Tensor]:
    return outputs["energy"][:, None], outputs.get("forces", torch.empty(0))
