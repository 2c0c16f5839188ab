"""NequIP's own models, accelerated."""

import torch
from ase.build import bulk, molecule
from nequip.data import AtomicDataDict, from_ase
from nequip.data.transforms import ChemicalSpeciesToAtomTypeMapper, NeighborListTransform
from nequip.integrations.ase import NequIPCalculator
from nequip.model import NequIPGNNModel
from nequip.utils.global_state import set_global_state
from peer_cases import assert_equal, everything, main, saying

import forcebench
from forcebench.integrations.nequip.benchmark import NequIPPotential

set_global_state()
TYPES = ["H", "O", "Mg"]
TRANSFORMS = [ChemicalSpeciesToAtomTypeMapper(TYPES), NeighborListTransform(3.5)]
CRYSTAL = bulk("MgO", "rocksalt", a=4.2).repeat((1, 1, 2))
CRYSTAL.rattle(0.1)


def build(**changes):
    settings = {"seed": 1, "model_dtype": "float64", "type_names": TYPES, "r_max": 3.5}
    sizes = {"num_layers": 3, "l_max": 2, "num_features": [5, 3, 2], "radial_mlp_width": 7}
    return NequIPGNNModel(**settings | sizes | {"avg_num_neighbors": 4.0} | changes)


def results(model):
    frames = [from_ase(x) for x in (CRYSTAL, molecule("H2O", vacuum=4), molecule("H", vacuum=4))]
    for transform in TRANSFORMS:
        frames = list(map(transform, frames))
    found = model(AtomicDataDict.batched_from_list(frames))
    names = {"energy": "total_energy", "forces": "forces", "stress": "stress"}
    return everything(model, {ours: found[name] for ours, name in names.items()})


def check_architectures():
    by_type = {"avg_num_neighbors": {"H": 2.0, "O": 4.0, "Mg": 6.0}, "parity": False}
    for changes in ({}, by_type | {"l_max": 3, "num_features": 2}, {"model_dtype": "float32"}):
        model = build(**changes)
        expected = results(model)
        with saying("convolution ×3, gate ×3, linear map ×6, self-connection ×2"):
            assert_equal(results(forcebench.accelerate(model)), expected, model.model_dtype)


def check_a_model_that_compiles_itself():
    with saying("runs as before: it compiles itself"):
        forcebench.accelerate(build(compile_mode="compile"))


def check_its_calculator():
    def computed(model):
        calculator = NequIPCalculator(model.eval(), device="cpu", transforms=TRANSFORMS)
        names = ("energy", "forces", "stress")
        return {name: torch.tensor(calculator.get_property(name, CRYSTAL)) for name in names}

    with saying("replaced modules"):
        assert_equal(computed(forcebench.accelerate(build())), computed(build()))


def check_its_layers_in_simulation():
    repulsion = {"_target_": "nequip.nn.pair_potential.ZBL", "units": "metal"}
    unusual = {
        "pair_potential": repulsion | {"chemical_species": TYPES},
        "per_edge_type_cutoff": {"O": {"Mg": 2.6, "O": 3.2}},
        "avg_num_neighbors": {"H": 2.0, "O": 4.0, "Mg": 6.0},
        "per_type_energy_shifts": {"H": -1.0, "O": -2.0, "Mg": -3.0},
        "convnet_resnet": True,
        "num_layers": 4,
        "parity": False,
    }
    for changes in ({"model_dtype": "float32"}, unusual):
        model = build(**changes).eval()
        own = NequIPCalculator(model, device="cpu", transforms=TRANSFORMS)
        with saying("layer by layer"):
            found = per_atom_too(forcebench.Calculator(NequIPPotential(model, [1, 8, 12], 3.5)))
        assert_equal(found, per_atom_too(own), model.model_dtype)


def per_atom_too(calculator):
    names = ("energy", "energies", "forces", "stress")
    return {name: torch.tensor(calculator.get_property(name, CRYSTAL)).double() for name in names}


if __name__ == "__main__":
    main(globals())
