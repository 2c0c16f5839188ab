"""Small NequIPs."""

from functools import partial

import torch
from integrations.nequip import cases
from nequip.data import AtomicDataDict, from_ase
from sequences import Call
from structures import draw_edges, draw_frames

BY_MODULE, CHANGES, CONVERTS = True, {}, False  # its precision is a setting
SIZES = {"l_max": 1, "num_features": 4, "parity": False}
INNER = ("node_features", "node_attrs", "edge_attrs", "edge_embedding")


def _built(dtype, **changes):
    torch.set_default_dtype(torch.float64)
    return cases.build(model_dtype=str(dtype).removeprefix("torch."), **SIZES | changes)


architectures = {
    "usual": _built,
    "by type": partial(_built, avg_num_neighbors={"H": 2.0, "O": 4.0, "Mg": 6.0}, num_layers=2),
}


def draw_call(rng, usual):
    (frames, name), (edges, kept) = draw_frames(rng, usual), draw_edges(rng, usual)
    inner = rng.sample(INNER, rng.randint(0, 2))

    def run(model, dtype):
        torch.set_default_dtype(torch.float64)  # as its trainer has it
        graphs = list(map(from_ase, frames))
        for transform in cases.TRANSFORMS:
            graphs = list(map(transform, graphs))
        batch = AtomicDataDict.batched_from_list(graphs)
        order = kept(batch["edge_index"].shape[1])
        batch["edge_index"] = batch["edge_index"][:, order]
        batch["edge_cell_shift"] = batch["edge_cell_shift"][order]
        found = model(batch)
        outputs = {key: found[key] for key in ("total_energy", "forces", "stress", *inner)}
        # Under a table that one has no gradient, and says so.
        skipped = "edge_embedding" if dtype == torch.float32 else None
        return outputs, {key: found[key] for key in inner if key != skipped}

    return Call(f"{name}, {edges} edges, {inner}", run)
