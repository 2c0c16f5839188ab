"""deepmd-kit's `se_e2_a` and DPA-3 with an energy fit, on the PyTorch backend."""

import json
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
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
)
from forcebench.integrations.common.options import require
from forcebench.integrations.common.plain import Settings
from forcebench.integrations.deepmd import dpa3_weights as dpa3
from forcebench.integrations.deepmd.architecture import describe
from forcebench.integrations.deepmd.atomic_virials import atomic_virials, with_upstream_gradient
from forcebench.integrations.deepmd.slots import excess, has_tie
from forcebench.models.dpa3.ends import require_charge_and_spin
from forcebench.models.layers.potential import sum_per_structure
from forcebench.verify.probes import few_atoms

_MOST_ATOMS_OF_A_PROBE = 256
_MARGIN, _FINEST = 1e-4, 1e-10  # Å: more than the rounding of a distance, in float32 and float64


class DeePMDAdapter(Adapter):
    positions = "coord"
    constructors = ("deserialize",)  # it leads to every class in the package

    def architecture(self, model: Any) -> Settings:
        require("class", type(model).__name__, "EnergyModel")
        if not (script := model.get_model_def_script()):
            raise Unsupported("it does not hold the settings that it was made from")
        settings = describe(model, json.loads(script))
        if len({weight.dtype for weight in model.parameters() if weight.numel()}) > 1:
            raise Unsupported("its descriptor and its fitting net differ in precision")
        types = list(range(len(model.get_type_map())))  # which need not be chemical elements
        # `read` counts the neighbours, and leaves a call with too many to the package.
        return settings | {"numbers": types, "elements": types, "within_slots": False}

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
        types, box = call["atype"], call["box"]
        if ((kinds := types.long().cpu().numpy()) < 0).any():
            raise Unsupported("virtual atoms are not implemented")
        if box is not None and box.requires_grad:
            raise Unsupported("the box is differentiated")
        like = next(weight for weight in model.parameters() if weight.numel())
        positions = call["coord"].reshape(*types.shape, 3).to(like.device, torch.float64)
        places = positions.detach().cpu().numpy()
        cells = np.zeros((len(types), 9)) if box is None else box.cpu().double().numpy()
        cells, pbc = cells.reshape(-1, 3, 3), np.full(3, box is not None)
        moves = _moves_home(places, cells)
        frames = [Frame(*frame, pbc) for frame in zip(kinds, places + moves, cells, strict=True)]
        # A little further, so that an atom on the cutoff is seen.
        reach = model.get_rcut() + (_MARGIN if _is_dpa3(model) else 0)
        found = Batch.from_atoms(frames, reach, torch.float64, like.device).on_fixed_list()
        numbers, structure, edges = found.numbers, found.structure, found.edges
        if _is_dpa3(model):
            _require_no_tie(model, found, np.abs(places + moves).max(), like.dtype)
        elif (excess(edges, numbers, sel := model.get_sel()) > 0).any():
            raise Unsupported(
                f"an atom has more neighbours than sel = {sel}, and upstream drops some"
            )
        shifts = found.shifts.split(structure[edges[0]].bincount(minlength=len(types)).tolist())
        offsets = torch.cat([each @ cell for each, cell in zip(shifts, found.cell, strict=True)])
        positions = (positions + positions.new_tensor(moves)).flatten(0, 1).to(like)
        batch = batch_of(numbers, structure, positions, edges, offsets.to(like), len(types))
        by_frame = _by_frame(model, call, like.detach()) if _is_dpa3(model) else None
        request = Request(
            batch, partial(_answer, model, call), True, True, model.training, by_frame
        )
        return request._replace(further=atomic_virials) if call["do_atomic_virial"] else request

    def probes(self, model: Any, call: Arguments) -> list[Arguments]:
        """Of `se_e2_a` a small frame whole, as its cost is in its slots, whether filled or not."""
        if _is_dpa3(model) or call["atype"].shape[1] > _MOST_ATOMS_OF_A_PROBE:
            return [knots(call)]
        return [{name: x[:1] if isinstance(x, Tensor) else x for name, x in call.items()}]

    def quantities(self, result: Any) -> Outputs:
        return {"forces" if name == "force" else name: value for name, value in result.items()}

    def for_check(self, copy: nn.Module, dtype: torch.dtype) -> nn.Module:
        if dtype == torch.float64:
            for module in copy.modules():
                if hasattr(module, "prec"):  # what each layer casts its input to
                    vars(module)["prec"] = dtype
        return copy


def _is_dpa3(model: Any) -> bool:
    return hasattr(model.get_descriptor(), "repflows")


def _moves_home(places: NDArray[Any], cells: NDArray[Any]) -> NDArray[Any]:
    """Into the cell, or to the origin: float32 would lose the distances of atoms far away."""
    if not cells.any():
        return -places.mean(1, keepdims=True)
    return -np.floor(places @ np.linalg.inv(cells)) @ cells


def _require_no_tie(model: Any, batch: Batch, extent: float, dtype: torch.dtype) -> None:
    rounding = max(torch.finfo(dtype).eps * (extent + model.get_rcut()), _FINEST)
    flow = vars(model.get_descriptor().repflow_args)
    if has_tie(batch.vectors().norm(dim=1), batch.edges[0], flow, rounding):
        raise Unsupported("only rounding decides which neighbours are within sel or a cutoff")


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


def knots(call: Arguments) -> Arguments:
    """A few atoms of some frames. Upstream needs gigabytes for a whole one in float64."""
    types, positions = call["atype"], call["coord"].detach().reshape(-1, 3)
    frame = torch.arange(len(types), device=types.device).repeat_interleave(types.shape[1])
    atoms, frames, _ = few_atoms(positions, frame)
    cut = {name: x[frames] if isinstance(x, Tensor) else x for name, x in call.items()}
    return cut | {
        "coord": positions[atoms].view(len(frames), -1, 3),
        "atype": types.flatten()[atoms].view(len(frames), -1),
        "aparam": None,
    }


def _answer(model: Any, call: Arguments, outputs: Outputs) -> Outputs:
    types, dtype = call["atype"], call["coord"].dtype
    # The references are large, so upstream keeps them in float64 whatever the network is in.
    atomic = (outputs["learnt"].double() + outputs["references"]).view(*types.shape, 1)
    answer = {
        "atom_energy": atomic.to(dtype),
        "energy": atomic.sum(1),
        "force": outputs["forces"].view(*types.shape, 3).to(dtype),
        "virial": -outputs["stress"].flatten(1).double(),
        "mask": torch.ones_like(types, dtype=torch.int32),
    }
    if "atom_virial" in outputs:
        values = outputs["atom_virial"].view(*types.shape, 9).to(dtype)
        answer["atom_virial"] = with_upstream_gradient(values, model, call)
    return answer
