"""Small SevenNets, which are built in float32 alone."""

from functools import partial

import torch
from sequences import Call
from sevenn._const import model_defaults
from sevenn.atom_graph_data import AtomGraphData
from sevenn.model_build import build_E3_equivariant_model
from sevenn.train.dataload import unlabeled_atoms_to_graph
from sevenn.util import chemical_species_preprocess
from structures import draw_edges, draw_frames
from torch_geometric.data import Batch

BY_MODULE, CHANGES, DTYPES = True, {}, [torch.float32]
SIZES = {"cutoff": 3.5, "channel": 4, "lmax": 1, "num_convolution_layer": 3, "is_parity": False}
SIZES |= {"shift": -1.0, "scale": 1.3, "conv_denominator": 4.0, "weight_nn_hidden_neurons": [7]}
OUTPUTS = ("inferred_total_energy", "inferred_force", "inferred_stress", "atomic_energy")


def _built(dtype, **changes):
    settings = model_defaults({}) | chemical_species_preprocess(["H", "O", "Mg"]) | SIZES | changes
    return build_E3_equivariant_model(settings)


architectures = {
    "as NequIP": _built,
    "linear": partial(_built, self_connection_type="linear", train_denominator=True),
}


def draw_call(rng, usual):
    (frames, name), (edges, kept) = draw_frames(rng, usual), draw_edges(rng, usual)

    def run(model, dtype):
        graphs = [AtomGraphData.from_numpy_dict(unlabeled_atoms_to_graph(x, 3.5)) for x in frames]
        batch = Batch.from_data_list(graphs)
        order = kept(len(batch["edge_vec"]))
        batch["edge_index"], batch["edge_vec"] = batch.edge_index[:, order], batch.edge_vec[order]
        found = model(batch)
        inner = {key: found[key] for key in ("edge_vec", "edge_attr", "edge_length")}
        return {key: found[key] for key in OUTPUTS} | inner, inner

    return Call(f"{name}, {edges} edges", run)
