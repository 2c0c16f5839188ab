"""SevenNet's published models, accelerated."""

import numpy as np
import torch
from ase.build import bulk, molecule
from peer_cases import assert_equal, everything, main, refused, saying
from sevenn.atom_graph_data import AtomGraphData
from sevenn.calculator import SevenNetCalculator
from sevenn.train.dataload import unlabeled_atoms_to_graph
from sevenn.util import load_checkpoint
from torch_geometric.data import Batch

import forcebench
from forcebench.integrations.sevennet.benchmark import SevenNetPotential, UpstreamSevenNet

CRYSTAL = bulk("MgO", "rocksalt", a=4.2).repeat((1, 1, 2))
CRYSTAL.rattle(0.1)


def results(model):
    frames = (CRYSTAL, molecule("H2O"), molecule("H"))
    graphs = [unlabeled_atoms_to_graph(atoms, model.cutoff) for atoms in frames]
    found = model(Batch.from_data_list(list(map(AtomGraphData.from_numpy_dict, graphs))))
    names = {"energy": "total_energy", "forces": "force", "stress": "stress"}
    return everything(model, {ours: found[f"inferred_{name}"] for ours, name in names.items()})


def check_the_published_weights():
    torch.set_default_dtype(torch.float32)
    for name in ("7net-0", "7net-l3i5"):
        model = load_checkpoint(name).build_model().train()
        expected = results(model)
        with saying("convolution ×5, gate ×5"):
            assert_equal(results(forcebench.accelerate(model)), expected, torch.float32)


def computed(calculator):
    names = ("energy", "forces", "stress")
    return {name: torch.tensor(calculator.get_property(name, CRYSTAL)).double() for name in names}


def check_its_calculator():
    torch.set_default_dtype(torch.float32)
    plain, fast = (SevenNetCalculator("7net-0", device="cpu") for _ in range(2))
    with saying("replaced modules"):
        forcebench.accelerate(fast.model)
        assert_equal(computed(fast), computed(plain), torch.float32)


def check_a_modality_in_simulation():
    torch.set_default_dtype(torch.float32)
    model = SevenNetPotential(load_checkpoint("7net-mf-0").build_model(), "R2SCAN")
    with saying("layer by layer"):
        found = computed(forcebench.Calculator(model.double()))
    own = SevenNetCalculator("7net-mf-0", device="cpu", modal="R2SCAN")
    assert_equal(found, computed(own), torch.float32)


def check_its_layers_in_simulation():
    torch.set_default_dtype(torch.float32)
    for name in ("7net-0", "7net-0_22may2024"):
        with saying("layer by layer"):
            found = computed(forcebench.Calculator(UpstreamSevenNet([], name)))
        assert_equal(found, computed(SevenNetCalculator(name, device="cpu")), torch.float32)


def check_load():
    torch.set_default_dtype(torch.float32)
    for name, head, dtype in (("7net-0", None, torch.float64), ("7net-mf-0", "R2SCAN", None)):
        path = load_checkpoint(name).checkpoint_path
        model = forcebench.load(path, head=head, dtype=dtype)
        assert next(model.parameters()).dtype == (dtype or torch.float32)
        ours = forcebench.Calculator(model, "eager")
        theirs = SevenNetCalculator(name, device="cpu", modal=head)
        assert np.allclose(ours.get_forces(CRYSTAL), theirs.get_forces(CRYSTAL), atol=2e-5)
    with refused("several heads.*PBE"):
        forcebench.load(path)


if __name__ == "__main__":
    main(globals())
