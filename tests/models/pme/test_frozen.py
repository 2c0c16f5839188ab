"""The calculator's path for PME, against the model under autograd in float64."""

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk, molecule

from forcebench import Calculator
from forcebench.models.pme import PME, frozen

LIMITS = {torch.float32: 2e-5, torch.float64: 1e-11}


def salt():
    atoms = bulk("NaCl", "rocksalt", a=5.6).repeat((3, 2, 2))[:-1]  # charged, and no whole clusters
    atoms.rattle(0.2, seed=0)
    atoms.positions[3] += 7 * atoms.cell[1]
    return atoms


def assert_right(calculator, model, atoms, dtype=torch.float64):
    exact = PME(model.elements, model.cutoff, model.smearing, model.nodes).double()
    exact.load_state_dict(model.state_dict())
    reference = Calculator(exact, "eager", skin=0)
    for name in ("energy", "forces", "stress")[: 2 + atoms.pbc.all()]:
        found, expected = (each.get_property(name, atoms) for each in (calculator, reference))
        assert np.linalg.norm(found - expected) < LIMITS[dtype] * np.linalg.norm(expected), name


@pytest.fixture
def searches(monkeypatch):
    calls, search = [], frozen.ClusterPairs
    monkeypatch.setattr(frozen, "ClusterPairs", lambda *x: calls.append(x[0]) or search(*x))
    return lambda atoms: sum(len(frame.numbers) == len(atoms) for frame in calls)


@pytest.mark.parametrize("dtype", LIMITS)
def test_moves_and_strain_keep_the_list_until_the_skin_is_used(dtype, searches):
    model, atoms = PME([11, 17]).to(dtype), salt()
    calculator = Calculator(model)
    for step in range(3):
        atoms.rattle(0.01, seed=step)
        atoms.set_cell(atoms.cell @ (np.eye(3) + 0.004 * np.tri(3)), scale_atoms=True)
        assert_right(calculator, model, atoms, dtype)
    assert searches(atoms) == 1
    atoms.positions[0] += 0.6
    assert_right(calculator, model, atoms, dtype)
    assert searches(atoms) == 2


def test_new_elements_and_charges_are_seen(searches):
    model, atoms = PME([11, 17]).double(), salt()
    assert_right(calculator := Calculator(model), model, atoms)
    atoms.numbers[:2] = 17, 11
    assert_right(calculator, model, atoms)
    model.charges.data[0] = 0.9
    assert_right(calculator, model, atoms)
    assert searches(atoms) == 3


@pytest.mark.parametrize(
    "atoms",
    [
        Atoms(
            "NaCl", [[0, 0, 0], [1, 0.2, 9]], cell=[[3, 0, 0], [1, 3, 0], [0, 1, -1.4]], pbc=True
        ),
        Atoms("NaCl", [[0, 0, 0], [6, 0.2, 1]], cell=[13, 12, 12], pbc=True),
    ],
    ids=["a mesh shorter than a spline, in a left-handed cell", "no pair"],
)
def test_odd_cells(atoms, searches):
    assert_right(Calculator(model := PME([11, 17]).double()), model, atoms)
    assert searches(atoms) == 1


def test_a_molecule_goes_to_the_model(searches):
    assert_right(Calculator(model := PME([11, 17]).double()), model, atoms := molecule("NaCl"))
    assert not searches(atoms)
