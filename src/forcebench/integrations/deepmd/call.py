"""deepmd-kit's `se_e2_a` and DPA-3 with an energy fit, on the PyTorch backend."""

import json
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from forcebench.core.batch import Batch, Topology
from forcebench.core.derivatives import Outputs
from forcebench.core.frames import Frame
from forcebench.errors import Unsupported
from forcebench.integrations.common.adapter import (
    Adapter,
    Arguments,
    Request,
    batch_of,
    few_atoms,
    rattled,
    refuse,
)
from forcebench.integrations.common.options import require
from forcebench.integrations.common.plain import Settings
from forcebench.integrations.deepmd import dpa3_weights as dpa3
from forcebench.integrations.deepmd import weights as deepmd
from forcebench.models.dpa3.ends import require_charge_and_spin
from forcebench.models.layers.potential import sum_per_structure


class DeePMDAdapter(Adapter):
    def describe(self, model: Any) -> Settings:
        require("class", type(model).__name__, "EnergyModel")
        if not (script := model.get_model_def_script()):
            raise Unsupported("it does not hold the settings that it was made from")
        family = deepmd.family_of(given := json.loads(script))
        reader = dpa3 if family == "dpa3" else deepmd
        reader.check(given)
        if reader is deepmd:
            require("compress", model.get_descriptor().sea.compress, False)
        require("hessian_mode", "hessian" in model.translated_output_def(), False)
        if len({weight.dtype for weight in model.parameters() if weight.numel()}) > 1:
            raise Unsupported("its descriptor and its fitting net differ in precision")
        types = list(range(len(model.get_type_map())))  # which need not be chemical elements
        resolved = reader.resolved(given, model)
        return {"family": family, "model": resolved, "numbers": types, "elements": types}

    def is_built_in(self, name: str) -> bool:
        return name.endswith(("sea.mean", "sea.stddev", "repflows.mean", "repflows.stddev"))

    def outputs(self, native: Any, batch: Batch, topology: Topology) -> Outputs:
        learnt = native.learnt_energies(batch, topology)
        references = native.references[topology["species"]]
        return {
            "energy": sum_per_structure(learnt, batch),
            "learnt": learnt,
            "references": references,
        }

    def read(self, model: Any, call: Arguments) -> Request:
        # Atom parameters are refused with the model, and one without them ignores them.
        refuse(do_atomic_virial=call["do_atomic_virial"])
        types, box = call["atype"], call["box"]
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
        like = next(weight for weight in model.parameters() if weight.numel())
        found = Batch.from_atoms(frames, model.get_rcut(), torch.float64, like.device)
        if not _is_dpa3(model):
            _require_slots(found, model.get_sel())
        offsets = (found.shifts[:, :, None] * found.cell[found.structure[found.edges[0]]]).sum(1)
        numbers, structure, edges = found.numbers, found.structure, found.edges
        positions = positions.flatten(0, 1).to(like)
        batch = batch_of(numbers, structure, positions, edges, offsets.to(like), len(types))
        by_frame = _by_frame(model, call, like.detach()) if _is_dpa3(model) else None
        return Request(batch, partial(_answer, call), True, True, model.training, by_frame)

    def probes(self, model: Any, call: Arguments) -> list[Arguments]:
        """Of `se_e2_a` a whole frame, as its cost is in its slots, whether filled or not."""
        if _is_dpa3(model):
            return [_knots(call)]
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


def _is_dpa3(model: Any) -> bool:
    return hasattr(model.get_descriptor(), "repflows")


def _require_slots(batch: Batch, sel: list[int]) -> None:
    receivers, senders = batch.edges
    kinds = receivers * len(sel) + batch.numbers[senders]
    filled = kinds.bincount(minlength=len(batch.numbers) * len(sel))
    if (filled.view(-1, len(sel)) > filled.new_tensor(sel)).any():
        raise Unsupported(f"an atom has more neighbours than sel = {sel}, and upstream drops some")


def _by_frame(model: Any, call: Arguments, like: Tensor) -> Topology:
    """The frame parameters, charges and spins that the call gives in place of the defaults."""
    frames, given = len(call["atype"]), {}
    if model.get_dim_fparam() and (parameters := call["fparam"]) is not None:
        if parameters.requires_grad:
            raise Unsupported("fparam is differentiated")
        rows = parameters.reshape(frames, model.get_dim_fparam()).to(like)
        given["conditions"] = dpa3.conditions(dict(model.named_buffers()), rows)
    if model.get_descriptor().add_chg_spin_ebd and (states := call["charge_spin"]) is not None:
        for pair in states.reshape(frames, 2).tolist():
            require_charge_and_spin(pair)
        given["charge_spin"] = states.reshape(frames, 2).to(like)
    return given


def _knots(call: Arguments) -> Arguments:
    """A few atoms of some frames. Upstream needs gigabytes for a whole one in float64."""
    types, positions = call["atype"], call["coord"].detach().reshape(-1, 3)
    frame = torch.arange(len(types), device=types.device).repeat_interleave(types.shape[1])
    atoms, frames, _ = few_atoms(positions, frame)
    cut = {name: x[frames] if isinstance(x, Tensor) else x for name, x in call.items()}
    return cut | {
        "coord": rattled(positions[atoms]).view(len(frames), -1, 3),
        "atype": types.flatten()[atoms].view(len(frames), -1),
        "aparam": None,
    }


def _answer(call: Arguments, outputs: Outputs) -> Outputs:
    types, dtype = call["atype"], call["coord"].dtype
    # The references are large, so upstream keeps them in float64 whatever the network is in.
    atomic = (outputs["learnt"].double() + outputs["references"]).view(*types.shape, 1)
    return {
        "atom_energy": atomic.to(dtype),
        "energy": atomic.sum(1),
        "force": outputs["forces"].view(*types.shape, 3).to(dtype),
        "virial": -outputs["stress"].flatten(1).double(),
        "mask": torch.ones_like(types, dtype=torch.int32),
    }
