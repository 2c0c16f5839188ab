"""deepmd-kit's `se_e2_a` with an energy fit, on the PyTorch backend."""

import json
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from forcebench.accelerating.adapter import Adapter, Arguments, Request, batch_of, rattled, refuse
from forcebench.core.batch import Batch, Topology
from forcebench.core.derivatives import Outputs
from forcebench.core.frames import Frame
from forcebench.errors import Unsupported
from forcebench.models.checkpoints import deepmd
from forcebench.models.checkpoints.options import require
from forcebench.models.checkpoints.plain import Settings
from forcebench.models.layers.potential import sum_per_structure


class DeePMDAdapter(Adapter):
    def describe(self, model: Any) -> Settings:
        require("class", type(model).__name__, "EnergyModel")
        if not (script := model.get_model_def_script()):
            raise Unsupported("it does not hold the settings that it was made from")
        deepmd.check(given := json.loads(script))
        require("compress", model.get_descriptor().sea.compress, False)
        require("hessian_mode", "hessian" in model.translated_output_def(), False)
        if len({weight.dtype for weight in model.parameters() if weight.numel()}) > 1:
            raise Unsupported("its descriptor and its fitting net differ in precision")
        types = list(range(len(model.get_sel())))  # which need not be chemical elements
        resolved = deepmd.resolved(given, model)
        return {"family": "deepmd", "model": resolved, "numbers": types, "elements": types}

    def is_built_in(self, name: str) -> bool:
        return name.endswith(("sea.mean", "sea.stddev"))

    def outputs(self, native: Any, batch: Batch, topology: Topology) -> Outputs:
        learnt = native.learnt_energies(batch, topology)
        references = native.references[topology["species"]]
        return {
            "energy": sum_per_structure(learnt, batch),
            "learnt": learnt,
            "references": references,
        }

    def read(self, model: Any, call: Arguments) -> Request:
        # Frame and atom parameters are refused with the model, and one without them ignores them.
        refuse(do_atomic_virial=call["do_atomic_virial"])
        types, box, sel = call["atype"], call["box"], model.get_sel()
        if (types < 0).any():
            raise Unsupported("virtual atoms are not implemented")
        if box is not None and box.requires_grad:
            raise Unsupported("the box is differentiated")
        positions = call["coord"].reshape(*types.shape, 3)
        cells = np.zeros((len(types), 9)) if box is None else box.cpu().double().numpy()
        pbc, places = np.full(3, box is not None), positions.detach().cpu().double().numpy()
        frames = [
            Frame(numbers, place, cell.reshape(3, 3), pbc)
            for numbers, place, cell in zip(types.long().cpu().numpy(), places, cells, strict=True)
        ]
        found = Batch.from_atoms(frames, model.get_rcut(), torch.float64)
        receivers, senders = found.edges
        filled = (receivers * len(sel) + found.numbers[senders]).bincount(
            minlength=types.numel() * len(sel)
        )
        if (filled.view(-1, len(sel)) > torch.tensor(sel)).any():
            raise Unsupported(
                f"an atom has more neighbours than sel = {sel}, and upstream drops some"
            )
        offsets = (found.shifts[:, :, None] * found.cell[found.structure[receivers]]).sum(1)
        like = model.get_descriptor().sea.mean
        numbers, structure, edges = (
            x.to(like.device) for x in (found.numbers, found.structure, found.edges)
        )
        positions = positions.flatten(0, 1).to(like)
        batch = batch_of(numbers, structure, positions, edges, offsets.to(like), len(types))
        return Request(batch, partial(_answer, call), True, True, model.training)

    def probes(self, model: Any, call: Arguments) -> list[Arguments]:
        """A whole frame: upstream's cost is in its slots, whether they are filled or not."""
        first = {name: x[:1] if isinstance(x, Tensor) else x for name, x in call.items()}
        return [first | {"coord": rattled(first["coord"])}]

    def quantities(self, result: Any) -> Outputs:
        return {"forces" if name == "force" else name: value for name, value in result.items()}

    def for_proof(self, copy: nn.Module, dtype: torch.dtype) -> nn.Module:
        if dtype == torch.float64:
            for module in copy.double().modules():
                if hasattr(module, "prec"):  # what each layer casts its input to
                    vars(module)["prec"] = dtype
        return copy.train()


def _answer(call: Arguments, ours: Outputs) -> Outputs:
    types, dtype = call["atype"], call["coord"].dtype
    # The references are large, so upstream keeps them in float64 whatever the network is in.
    atomic = (ours["learnt"].double() + ours["references"]).view(*types.shape, 1)
    return {
        "atom_energy": atomic.to(dtype),
        "energy": atomic.sum(1),
        "force": ours["forces"].view(*types.shape, 3).to(dtype),
        "virial": -ours["stress"].flatten(1).double(),
        "mask": torch.ones_like(types, dtype=torch.int32),
    }
