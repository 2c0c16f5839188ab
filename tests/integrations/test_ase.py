import numpy as np
import pytest
from ase.build import molecule
from ase.calculators.calculator import PropertyNotImplementedError
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from tiny_models import tiny_model
from tiny_structures import crystal

from forcebench import Batch, Calculator


def test_forces_and_stress_equal_ases_own_differences():
    atoms = crystal()
    atoms.calc = Calculator(tiny_model("schnet"), "eager")
    np.testing.assert_allclose(
        atoms.get_forces(), calculate_numerical_forces(atoms, 1e-5), atol=1e-7
    )
    np.testing.assert_allclose(
        atoms.get_stress(), calculate_numerical_stress(atoms, 1e-6), atol=1e-7
    )


def test_a_skin_spares_searches_and_changes_nothing(monkeypatch):
    model, atoms, searches = tiny_model("schnet"), crystal(), []
    search = Batch.from_atoms
    monkeypatch.setattr(Batch, "from_atoms", lambda *a: searches.append(a[1]) or search(*a))
    exact, skinned = Calculator(model, "eager"), Calculator(model, "eager", skin=0.5)
    for seed in range(12):
        atoms.rattle(0.05, seed=seed)
        np.testing.assert_allclose(skinned.get_forces(atoms), exact.get_forces(atoms), atol=1e-12)
    assert 1 < searches.count(model.cutoff + 0.5) < 6


def test_a_molecule_has_no_stress():
    atoms = molecule("H2O")
    atoms.calc = Calculator(tiny_model("schnet"), "eager")
    with pytest.raises(PropertyNotImplementedError):
        atoms.get_stress()
    assert atoms.get_forces().shape == (3, 3)
