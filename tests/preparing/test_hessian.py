from importlib import import_module

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.vibrations import VibrationsData
from tiny_models import tiny_model
from tiny_structures import crystal, molecule
from torch import nn

from forcebench import Calculator, hessian
from forcebench.errors import InputError, Unsupported


class Spring(nn.Module):
    cutoff = 2.0

    def __init__(self):
        super().__init__()
        self.stiffness = nn.Parameter(torch.tensor(30.0, dtype=torch.float64))

    def forward(self, batch):
        energies = self.stiffness / 4 * (batch.vectors().norm(dim=1) - 1) ** 2
        owners = batch.structure[batch.edges[0]]
        return energies.new_zeros(len(batch.cell)).index_add(0, owners, energies)


def by_differences(model, atoms):
    calculator, rows = Calculator(model, "eager"), []
    for step in 1e-5 * np.eye(3 * len(atoms)).reshape(-1, len(atoms), 3):
        behind, ahead = atoms.copy(), atoms.copy()
        behind.positions -= step
        ahead.positions += step
        rows.append((calculator.get_forces(behind) - calculator.get_forces(ahead)).ravel() / 2e-5)
    return torch.tensor(np.array(rows))


@pytest.mark.parametrize("copies", [1, 7, 1000])
def test_it_equals_the_differences_of_the_forces(copies, monkeypatch):
    model, atoms = tiny_model("schnet"), crystal()
    module = import_module("forcebench.preparing.hessian")
    monkeypatch.setattr(module, "_copies", lambda batch: min(copies, 3 * len(atoms)))
    expected = by_differences(model, atoms)
    with torch.no_grad():
        found = hessian(model, atoms)
    assert (found - expected).abs().max() < 1e-6 * expected.abs().max()


def test_a_spring_has_its_frequency():
    atoms = Atoms("H2", [[0, 0, 0], [0.6, 0.8, 0]], masses=[1, 3])
    energies = VibrationsData.from_2d(
        atoms, hessian(Spring(), atoms, "eager").numpy()
    ).get_energies()
    quantum = 0.0646541 * (30 / 0.75) ** 0.5  # ħ √(k / μ) in eV
    np.testing.assert_allclose(np.abs(energies), [0, 0, 0, 0, 0, quantum], atol=1e-6)


def test_a_lone_atom_has_zeros():
    assert torch.equal(
        hessian(Spring(), Atoms("H"), "eager"), torch.zeros(3, 3, dtype=torch.float64)
    )


def test_forces_without_a_graph_are_refused():
    class Detached(Spring):
        def forward(self, batch):
            return {"energy": super().forward(batch), "forces": batch.positions.detach()}

    with pytest.raises(Unsupported, match="cannot be differentiated"):
        hessian(Detached(), molecule(), "eager")
    with pytest.raises(InputError, match="one ase"):
        hessian(Spring(), [molecule()])
