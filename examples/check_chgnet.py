"""Check CHGNet, whose weights come with `pip install chgnet`.

    forcebench check examples/check_chgnet.py:CHGNet
    forcebench check examples/check_chgnet.py:calculator

The network reads graphs that its own converter builds, outside autograd.
"""

import torch
from ase import Atoms, units
from ase.calculators.calculator import BaseCalculator
from chgnet import model
from pymatgen.io.ase import AseAtomsAdaptor

from forcebench.checking import AtomsModel


class CHGNet(AtomsModel):
    def __init__(self) -> None:
        super().__init__()
        self.network = model.CHGNet.load(use_device="cpu", verbose=False)
        self.network.graph_converter.set_isolated_atom_response("ignore")
        self.cutoff = self.network.graph_converter.atom_graph_cutoff

    def predict(self, structures: list[Atoms]) -> dict[str, torch.Tensor]:
        crystals = map(AseAtomsAdaptor.get_structure, structures)
        found = self.network([self.network.graph_converter(each) for each in crystals], task="efs")
        return {
            "energy": found["e"] * found["atoms_per_graph"],
            "forces": torch.cat(found["f"]),
            "stress": torch.stack(found["s"]) * units.GPa,
        }


def calculator() -> BaseCalculator:
    network = model.CHGNet.load(use_device="cpu", verbose=False)
    return model.CHGNetCalculator(network, use_device="cpu", on_isolated_atoms="ignore")
