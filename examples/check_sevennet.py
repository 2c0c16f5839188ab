"""Check SevenNet-0, whose weights come with `pip install sevenn`.

    forcebench check examples/check_sevennet.py:SevenNet
    forcebench check examples/check_sevennet.py:calculator

The network reads a dict of tensors, which a `Batch` can fill without leaving autograd.
"""

import torch
from ase.calculators.calculator import BaseCalculator
from sevenn.calculator import SevenNetCalculator
from sevenn.util import load_checkpoint

from forcebench import Batch

# It gives the pressure, as xx, yy, zz, xy, yz, zx.
PLACES = torch.tensor([[0, 3, 5], [3, 1, 4], [5, 4, 2]])


class SevenNet(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.network = load_checkpoint("7net-0").build_model()
        self.network.train()  # only then can its forces be differentiated
        self.cutoff = self.network.cutoff

    def forward(self, batch: Batch) -> dict[str, torch.Tensor]:
        inputs = {
            "atomic_numbers": batch.numbers,
            "batch": batch.structure,
            "num_atoms": batch.structure.bincount(),
            "edge_index": batch.edges,
            "edge_vec": batch.vectors(),
            "cell_volume": batch.cell.det().abs(),
        }
        found = self.network(inputs)
        return {
            "energy": found["inferred_total_energy"],
            "forces": found["inferred_force"],
            "stress": -found["inferred_stress"][:, PLACES],
        }


def calculator() -> BaseCalculator:
    return SevenNetCalculator("7net-0", device="cpu")
