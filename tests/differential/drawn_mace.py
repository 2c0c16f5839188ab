"""mace-torch's models: those that ours stands in for, and one whose modules are replaced."""

# isort: off
from integrations.mace import cases  # first: e3nn 0.4.4 needs the switch that mace sets

# isort: on
from functools import partial

import torch
from mace import data, modules, tools
from mace.tools.torch_geometric import Batch
from sequences import Call
from structures import draw_edges, draw_frames

BY_MODULE, CHANGES = False, {}
NON_LINEAR = modules.RealAgnosticResidualNonLinearInteractionBlock
DENSITY = {name: cases.FOUNDATION[name] for name in cases.FOUNDATION if "interaction" in name}


def _built(dtype, **changes):
    return cases.build(**changes)


architectures = {
    "residual": _built,
    "unscaled with repulsion": partial(_built, scaled=False, pair_repulsion=True),
    "heads and density": partial(_built, distance_transform="Agnesi", **cases.HEADS, **DENSITY),
    "non-linear": partial(_built, interaction_cls_first=NON_LINEAR, interaction_cls=NON_LINEAR),
}


def draw_call(rng, usual):
    (frames, name), (edges, kept) = draw_frames(rng, usual), draw_edges(rng, usual)
    options = {"training": rng.random() < 0.7}
    options |= rng.choice([{}, {"compute_stress": True}, {"compute_virials": True}])
    rare = [{"compute_force": False}, {"compute_edge_forces": True}, {"compute_displacement": True}]
    options |= rng.choice([{}] if usual else [{}] * 5 + rare)
    with_grad = options.keys() != {"training", "compute_force"} or rng.random() < 0.5
    leaf = None if usual else rng.choice([None] * 8 + ["shifts", "cell", "node_attrs"])

    def run(model, dtype):
        table = tools.AtomicNumberTable([8, 1, 12])
        graphs = map(data.config_from_atoms, frames)
        graphs = [data.AtomicData.from_config(x, z_table=table, cutoff=3.5) for x in graphs]
        batch = Batch.from_data_list(graphs).to_dict()
        batch["head"] = torch.arange(len(frames)) % len(model.heads)
        order = kept(len(batch["shifts"]))
        batch["edge_index"] = batch["edge_index"][:, order]
        batch |= {key: batch[key][order] for key in ("shifts", "unit_shifts")}
        variables = {"positions": batch["positions"]}
        variables |= {leaf: batch[leaf].requires_grad_()} if leaf else {}
        outputs = model(batch, **options)
        if not options["training"] and outputs["forces"] is not None:  # it has freed that graph
            outputs["displacement"] = outputs["displacement"].detach()
        return outputs, variables | {"displacement": outputs["displacement"]}

    refused = leaf or options.keys() & {"compute_edge_forces", "compute_displacement"}
    served = edges in ("all", "reordered") and not refused
    return Call(f"{name}, {edges} edges, {options}, {with_grad=}, {leaf=}", run, served, with_grad)
