"""deepmd-kit's DPA-4, accelerated. Run in its environment by `test_packages.py`."""

import tempfile

import numpy as np
import torch
from deepmd.calculator import DP
from deepmd.pt.model.model import get_model
from deepmd.pt.train.wrapper import ModelWrapper
from peer_cases import assert_as_plain, everything, main, saying
from so2_structures import octahedron, periodic

from forcebench import accelerate
from forcebench.integrations.common.benchmark import randomise_constant_weights
from forcebench.integrations.deepmd.trainer import dpa4_settings

ALL = "convolution ×2, Wigner matrices ×1, edge embedding ×1, environment ×1, grid product ×5);"
NO_GRIDS = {"message_node_so3": False, "ffn_so3_grid": False, "so3_readout": "none"}


def settings(precision="float64", **changes):
    given = dpa4_settings(precision, cutoff=3.0, channels=4) | {"type_map": ["O", "H"]}
    return given | {"descriptor": given["descriptor"] | {"ffn_neurons": 4} | changes}


def build(options=(), **changes):
    model = get_model(settings(**changes) | dict(options))
    randomise_constant_weights(model)
    return model


def results(model, *structures):
    torch.manual_seed(1)
    coord = torch.tensor(np.stack([x.positions for x in structures]))
    atype = torch.tensor(np.stack([x.numbers == 1 for x in structures])).long()
    box = torch.tensor(np.stack([x.cell.array.ravel() for x in structures]))
    outputs = model(coord, atype, box if structures[0].pbc.all() else None, do_atomic_virial=True)
    return everything(model, outputs) | {"next_random_number": torch.rand(1)}


def assert_accelerated(model, *said, structures=None, dtype=torch.float64):
    structures = structures or (periodic(), periodic(1))
    assert_as_plain(model, lambda x: results(x, *structures), said, dtype)


def check_training_and_inference():
    assert_accelerated(build(), ALL)
    assert_accelerated(
        build(precision="float32", **NO_GRIDS), "environment ×1);", dtype=torch.float32
    )


def check_edges_along_the_axes():
    assert_accelerated(build(), ALL, structures=[octahedron()])


def check_other_settings():
    """At l = 1, whose kernels build soonest."""
    branches = {"ffn_so3_grid": True, "grid_branch": [0, 0, 2]}
    bridged = {"bridging_method": "ZBL", "bridging_r_outer": 1.3, "pair_exclude_types": [[0, 0]]}
    for options, changes in (
        (bridged, {"n_focus": 2, "n_atten_head": 2, "radial_so2_rank": 2, **branches}),
        ({}, {"n_focus": 2, "radial_so2_rank": 0, "extra_node_l": 1, "edge_norm": True}),
        ({}, {"radial_so2_mode": "none", "mixing_layers": 1}),
        ({}, {"radial_so2_mode": "degree", "l_schedule": [2, 1]}),
    ):
        model = build(options, **NO_GRIDS | {"lmax": 1} | changes)
        assert_accelerated(model, "SO(2) convolution ×2, Wigner matrices ×")


def check_unknown_modules_keep_their_code():
    model = build()
    layer = model.get_descriptor().blocks[0].so2_conv.so2_linears[0]

    class Doubled(type(layer)):
        def forward(self, x):
            return 2 * super().forward(x)

    layer.__class__ = Doubled
    assert_accelerated(model, "blocks.0.so2_conv keeps its own code: it holds a Doubled")
    assert_accelerated(build(so2_norm=True), "only the package's own code takes so2_norm")


def check_its_calculator():
    with tempfile.NamedTemporaryFile(suffix=".pt") as file:
        torch.save(
            {"model": ModelWrapper(build(), model_params=settings()).state_dict()}, file.name
        )
        plain, fast = DP(file.name), DP(file.name)
    with saying(ALL):
        accelerate(fast.dp.deep_eval.dp)
        np.testing.assert_allclose(fast.get_forces(periodic()), plain.get_forces(periodic()), 1e-9)


if __name__ == "__main__":
    main(globals())
