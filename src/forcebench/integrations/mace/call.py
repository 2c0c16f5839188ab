"""mace-torch's `MACE` and `ScaleShiftMACE`."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from forcebench.core.batch import Batch, Topology
from forcebench.core.derivatives import Outputs, strained
from forcebench.core.progress import counted
from forcebench.errors import Unsupported
from forcebench.integrations.common.adapter import (
    Adapter,
    Arguments,
    Request,
    batch_of,
    refuse,
    require_all,
)
from forcebench.integrations.common.plain import Arrays, Settings
from forcebench.integrations.common.symmetric_edges import is_symmetric
from forcebench.integrations.mace.architecture import describe, wigner_blocks
from forcebench.integrations.mace.lora import adapters
from forcebench.models.layers.potential import sum_per_structure, sum_rows
from forcebench.models.mace.couplings import FLOAT32_NOISE, components
from forcebench.preparing.hessian_check import times_hessian
from forcebench.verify.probes import few_atoms

_SERVED = (
    "data",
    "training",
    "compute_force",
    "compute_virials",
    "compute_stress",
    "compute_hessian",
)
_NEVER_COMPUTED = ("edge_forces", "atomic_virials", "atomic_stresses", "hessian")


class MaceAdapter(Adapter):
    generated = "_compiled_main|graph_opt_main|contractions_(weighting|features)"
    torch_layers = (nn.SiLU,)
    # Our model takes each pair once, and so has no gradient for one direction of it.
    need_own_forward = ("compute_edge_forces", "compute_atomic_stresses")

    def architecture(self, model: Any) -> Settings:
        settings = describe(model) | {"lora": adapters(model)}
        settings["kept_heads"] = list(range(len(settings["heads"])))
        if model.r_max.dtype == torch.float32:
            settings["noise"] = FLOAT32_NOISE
        return settings | {"family": "mace", "elements": settings["numbers"]}

    def is_built_in(self, name: str) -> bool:
        return any(word in name for word in ("U_matrix", "_w3j", "distance_transform", "r_max"))

    def constants(self, model: Any) -> Arrays:
        return wigner_blocks(model)

    def outputs(self, native: Any, batch: Batch, topology: Topology) -> Outputs:
        features, readouts, repulsion = native.parts(batch, topology)
        species = topology["species"]
        head = topology.get("head", torch.zeros_like(species))
        terms = [readout.gather(1, head[:, None])[:, 0] for readout in readouts]
        references = native.references.reshape(-1, len(native.elements))[head, species]
        terms.insert(0, torch.zeros_like(references) if repulsion is None else repulsion)
        scale, shift = native.scale.reshape(-1)[head], native.shift.reshape(-1)[head]
        interaction = scale * sum(terms) + shift
        # e3nn's layout: by l, then by channel.
        blocks = [
            x[:, components(ell)].mT for x in features for ell in range(int(x.shape[1] ** 0.5))
        ]
        return {
            "energy": sum_per_structure(interaction, batch),
            "interaction": interaction,
            "references": references,
            "terms": torch.stack(terms, 1),
            "node_feats": torch.cat([block.flatten(1) for block in blocks], 1),
        }

    def read(self, model: Any, call: Arguments) -> Request:
        data = call["data"]
        refuse(**{name: value for name, value in call.items() if name not in _SERVED})
        if "displacement" in data:
            refuse(displacement=data["displacement"])
        # We take each pair in one direction, so an edge's own gradient would be another.
        if any(
            data[name].requires_grad for name in ("shifts", "unit_shifts", "cell") if name in data
        ):
            raise Unsupported("the shifts or the cell are differentiated")
        attributes, structure, edges = data["node_attrs"], data["batch"], data["edge_index"].long()
        if attributes.requires_grad:
            raise Unsupported("node_attrs are differentiated")
        if data["positions"].dtype != model.r_max.dtype:
            raise Unsupported("the batch has another dtype than the model")
        has_strain = call["compute_virials"] or call["compute_stress"]
        offsets, owners = data["shifts"], structure[edges]
        if has_strain:
            cells = data["cell"].view(-1, 3, 3)[owners[0]]
            offsets = (data["unit_shifts"][:, :, None] * cells).sum(1)
        largest, species = attributes.max(1)
        is_one_hot = (largest == 1) & (attributes.abs().sum(1) == 1)
        symmetric = is_symmetric(edges, offsets, len(structure))
        require_all(
            {
                "node_attrs do not name one element each": is_one_hot.all(),
                "an edge joins two structures": (owners[0] == owners[1]).all(),
                "its neighbour list does not hold both directions of every pair": symmetric,
            }
        )
        positions, count = data["positions"].requires_grad_(), len(data["ptr"]) - 1
        numbers = model.atomic_numbers[species]
        batch = batch_of(numbers, structure, positions, edges, offsets, count)
        # The caller gets it, and may differentiate any output in it, as for elastic constants.
        graph = call["training"] or call["compute_hessian"]
        displacement = torch.zeros_like(batch.cell, requires_grad=has_strain and graph)
        if displacement.requires_grad:
            batch = strained(batch, positions, displacement)
        head = data["head"][structure] if "head" in data else torch.zeros_like(structure)
        answer = partial(_answer, call, batch, displacement, hasattr(model, "scale_shift"))
        forces = call["compute_force"] or has_strain
        if call["compute_hessian"] and not forces:
            raise Unsupported("a Hessian needs compute_force")
        hessian = call["compute_hessian"]
        return Request(batch, answer, forces, has_strain, graph, {"head": head}, hessian=hessian)

    def probes(self, model: Any, call: Arguments) -> list[Arguments]:
        data = call["data"]
        atoms, structures, structure = few_atoms(data["positions"], data["batch"])
        places = torch.full_like(data["batch"], -1)
        places[atoms] = torch.arange(len(atoms), device=atoms.device)
        edges = (places[data["edge_index"]] >= 0).all(0)
        cut = {
            "positions": data["positions"][atoms],
            "node_attrs": data["node_attrs"][atoms],
            "batch": structure,
            "ptr": torch.cat([structure.new_zeros(1), structure.bincount().cumsum(0)]),
            "edge_index": places[data["edge_index"][:, edges]],
            "shifts": data["shifts"][edges],
            "cell": data["cell"].view(-1, 3, 3)[structures].flatten(0, 1),
        }
        if has_strain := "unit_shifts" in data:
            cut["unit_shifts"] = data["unit_shifts"][edges]
        if "pbc" in data:
            cut["pbc"] = data["pbc"].view(-1, 3)[structures]
        asked = call | {"training": True, "compute_force": True, "compute_stress": has_strain}
        asked["compute_hessian"] = False  # a step for each of its rows
        heads, turn = len(getattr(model, "heads", [0])), torch.arange(len(structures)).to(structure)
        firsts = range(0, heads, len(structures))
        return [asked | {"data": cut | {"head": (first + turn) % heads}} for first in firsts]

    def quantities(self, result: Any) -> Outputs:
        return super().quantities(result | {"displacement": None})


def _answer(
    call: Arguments, batch: Batch, displacement: Tensor, scaled: bool, outputs: Outputs
) -> dict[str, Tensor | None]:
    if displacement.requires_grad:
        outputs = outputs | _before_strain(outputs, batch)
    references = sum_per_structure(outputs["references"], batch)
    result: dict[str, Tensor | None] = {
        "energy": references + outputs["energy"],
        "forces": outputs.get("forces"),
        "node_feats": outputs["node_feats"],
        "displacement": displacement,
        **dict.fromkeys(("virials", "stress", *_NEVER_COMPUTED)),
    }
    if scaled:
        result["interaction_energy"] = outputs["energy"]
        result["node_energy"] = outputs["references"].double() + outputs["interaction"].double()
    else:
        terms = sum_rows(outputs["terms"], batch.structure, len(batch.cell))
        result["contributions"] = torch.cat([references[:, None], terms], 1)
        result["node_energy"] = outputs["references"] + outputs["interaction"]
    if "stress" in outputs:
        result["virials"], result["stress"] = -outputs["stress"], torch.zeros_like(batch.cell)
    if call["compute_stress"]:
        result["stress"] = _stress(outputs["stress"], call["data"])
    if call["compute_hessian"]:
        result["hessian"] = _hessian(outputs["forces"], call["data"]["positions"])
    return result


def _hessian(forces: Tensor, positions: Tensor) -> Tensor:
    """(3 atoms, atoms, 3)."""
    directions = torch.eye(forces.numel()).to(forces).unflatten(1, forces.shape)
    rows = (times_hessian(direction, positions, forces) for direction in directions)
    return torch.stack(list(counted("Hessian", rows, len(directions))))


def _before_strain(outputs: Outputs, batch: Batch) -> Outputs:
    """The gradients in the unstrained positions and in the displacement, by the chain rule.

    The values stay, and their derivatives in the displacement change. The cell is the deformation.
    """
    cell = batch.cell
    volume_times_inverse = torch.linalg.cross(cell.roll(-1, 1), cell.roll(-2, 1))
    gradient = volume_times_inverse @ outputs["stress"]
    forces = (outputs["forces"][:, :, None] * cell.index_select(0, batch.structure)).sum(1)
    return {"forces": forces, "stress": (gradient + gradient.mT) / 2}


def _stress(gradient: Tensor, data: Arguments) -> Tensor:
    """Upstream gives zero for a molecule, and in place of a value that has run away."""
    volume = torch.linalg.det(data["cell"].view(-1, 3, 3)).abs()
    counts = volume > 0
    if "pbc" in data:
        counts = counts & data["pbc"].view(-1, 3).any(1)
    stress = gradient / torch.where(counts, volume, 1)[:, None, None]
    return torch.where(counts[:, None, None] & (stress.abs() < 1e10), stress, 0)
