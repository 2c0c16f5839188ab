"""Every model family and its main variants, at widths that differentiate in milliseconds."""

import pytest
import torch
from ase.data import covalent_radii

from forcebench.models.deepmd import DeepPot
from forcebench.models.dpa3 import DPA3
from forcebench.models.mace import MACE
from forcebench.models.pme import PME
from forcebench.models.schnet import SchNet
from forcebench.models.tensornet import TensorNet

CUTOFF = 3.0
ELEMENTS = (1, 6, 8)

_TORCHMD = {"channels": 6, "layers": 2, "radial_functions": 5}
_GAUSS = {"radial_basis": "gauss", "trainable_basis": True, "activation": "tanh"}
_DEEPMD = {"embedding": (3, 6, 6), "axis": 2, "fitting": (5, 5)}
_DPA3 = {"channels": 4, "edge_channels": 3, "angle_channels": 2, "axis": 2, "fitting": (4, 5)}
_DPA3 |= {
    "angle_cutoff": 2.4,
    "neighbours": 2.0,
    "angle_neighbours": 1.5,
    "exported_neighbours": 12,
}
_PRETRAINED = {"switch": "exponential", "embed_distance": True, "activation": "silut:0.7"}
_PRETRAINED |= {"sequential": True, "project_inputs": True, "slots": (60, 30), "layers": 1}
_MACE = {"channels": 3, "max_l": 2, "correlation": 2, "radial_functions": 4, "radial_hidden": (5,)}
_AGNESI = {"agnesi": (1.0805, 0.9183, 4.5791), "repulsion": True}

MODELS = {
    "tensornet": (TensorNet, _TORCHMD),
    "tensornet_so3": (TensorNet, _TORCHMD | {"group": "SO(3)"}),
    "tensornet_gauss": (TensorNet, _TORCHMD | _GAUSS | {"layers": 1}),
    "schnet": (SchNet, _TORCHMD),
    "schnet_gauss": (SchNet, _TORCHMD | _GAUSS | {"neighbour_embedding": False}),
    "deepmd": (DeepPot, _DEEPMD),
    "deepmd_two_sided": (DeepPot, _DEEPMD | {"one_side": False, "embedding_time_steps": True}),
    "dpa3": (DPA3, _DPA3 | {"layers": 3}),
    "dpa3_sequential": (DPA3, _DPA3 | _PRETRAINED | {"charge_spin": (-1, 2)}),
    "mace": (MACE, _MACE | {"max_l": 3, "correlation": 3}),
    "mace_non_residual": (MACE, _MACE | {"residual": False, "hidden_l": 2}),
    "mace_density": (MACE, _MACE | _AGNESI | {"density": True, "residual": (False, True)}),
    "pme": (PME, {"smearing": 0.8, "nodes": 5, "mesh_spacing": 0.45}),
}
FAMILIES = ("tensornet", "schnet", "deepmd", "dpa3", "mace", "pme")
LOCAL_MODELS = tuple(name for name in MODELS if name != "pme")


def slow_for_dpa3(names, but=None):
    """For tests that build a model's every kernel or graph, of which it has the most."""
    slow = {name for name in names if name.startswith("dpa3") and name != but}
    return [pytest.param(name, marks=[pytest.mark.slow] * (name in slow)) for name in names]


def tiny_model(name, elements=ELEMENTS, seed=0, **changes):
    """A float64 model with seeded weights; `changes` replace constructor arguments."""
    family, arguments = MODELS[name]
    if arguments.get("repulsion"):
        arguments = arguments | {"radii": covalent_radii[list(elements)].tolist()}
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return family(elements, **{"cutoff": CUTOFF, **arguments, **changes}).double()
