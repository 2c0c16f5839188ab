"""PME against electrostatics that is known from elsewhere."""

import math
from itertools import combinations

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ewald import COULOMB, ewald
from model_outputs import ROUNDING, assert_same_outputs, relative_error
from pme_physics import (
    NIST_ALPHA,
    NIST_COULOMB,
    NIST_FOURIER,
    NIST_REAL,
    SETTINGS,
    charged_cells,
    ewald_errors,
    gromacs_frames,
    intermolecular_energy,
    madelung_constant,
    madelung_table,
    nist_water,
    nist_wave_energies,
    pme_outputs,
)

CONVERGED = SETTINGS["converged"]
every_cell = pytest.mark.parametrize("cell", charged_cells())


@pytest.mark.parametrize(
    ("lattice", "constant"),
    [("rocksalt", 1.7475645946), ("cesiumchloride", 1.7626747731), ("zincblende", 1.6380550534)],
)
def test_textbook_madelung_constants(lattice, constant):
    atoms = bulk("NaCl", lattice, a=5.0)
    atoms.set_initial_charges([1, -1])
    outputs = pme_outputs(atoms, **CONVERGED)
    energy = -constant * COULOMB / atoms.get_distance(0, 1, mic=True)
    assert outputs["energy"].item() == pytest.approx(energy, rel=1e-10)
    assert outputs["forces"].abs().max() < 1e-9
    # A Coulomb energy goes as 1 / length, and the lattice is cubic.
    assert relative_error(outputs["stress"][0], -energy / 3 / atoms.get_volume() * np.eye(3)) < 1e-9


def test_tabulated_madelung_constants():
    rows = madelung_table()
    assert len(rows) == 6
    for row in rows:
        constant = madelung_constant(row, **CONVERGED)
        assert constant == pytest.approx(float(row["recomputed"]), rel=1e-10), row["name"]
        # The published values for CsCl and the Wigner lattice have seven good digits.
        assert constant == pytest.approx(float(row["published_minus_E_per_unit"]), rel=3e-7)


@every_cell
def test_the_direct_sum_does_not_depend_on_its_splitting(cell):
    atoms = charged_cells()[cell]
    assert_same_outputs(ewald(atoms, alpha=0.45), ewald(atoms, alpha=0.9))


@every_cell
def test_converged_pme_equals_the_direct_sum(cell):
    errors = ewald_errors(charged_cells()[cell], **CONVERGED)
    assert max(errors.values()) < 1e-9, errors


@pytest.mark.parametrize(("preset", "tolerance"), [("small", 5e-2), ("reference", 1e-3)])
@every_cell
def test_the_presets_keep_their_documented_accuracy(cell, preset, tolerance):
    errors = ewald_errors(charged_cells()[cell], **SETTINGS[preset])
    assert max(errors.values()) < tolerance, errors


def test_a_molecule_gets_coulombs_law_at_any_distance():
    positions = np.array([[0, 0, 0], [2.1, 0.3, 0], [-0.4, 9.0, 1.2], [30, -2, 5]])
    charges = [1, -1, 2, -1]
    energy, forces = 0.0, np.zeros((4, 3))
    for i, j in combinations(range(4), 2):
        vector = positions[i] - positions[j]
        pair = COULOMB * charges[i] * charges[j] / np.linalg.norm(vector)
        energy += pair
        forces[[i, j]] += np.outer([1, -1], pair * vector / (vector @ vector))
    outputs = pme_outputs(Atoms("NaClMgCl", positions, charges=charges), **SETTINGS["reference"])
    assert_same_outputs(outputs, {"energy": [energy], "forces": forces}, ROUNDING)


def test_gromacs_energies_forces_and_virials():
    frames = list(gromacs_frames())
    assert len(frames) == 3
    for atoms, expected in frames:
        outputs = pme_outputs(atoms, **CONVERGED)
        assert_same_outputs(outputs, ewald(atoms), 1e-9)
        # These limits are GROMACS's own distance from the exact sum.
        assert relative_error(outputs["energy"], expected["energy"]) < 2e-5
        assert_same_outputs(outputs, expected, 2e-4)


def test_nist_water_with_its_own_splitting_and_cutoff():
    atoms, smearing = nist_water(), 1 / (math.sqrt(2) * NIST_ALPHA)
    summed, left_out = nist_wave_energies(atoms)
    assert summed == pytest.approx(NIST_FOURIER, abs=0.01)
    settings = {"cutoff": 10.0, "smearing": smearing, "nodes": 8, "mesh_spacing": 0.6}
    energy = intermolecular_energy(atoms, NIST_ALPHA, **settings) - left_out
    assert energy == pytest.approx(NIST_REAL + NIST_FOURIER, abs=0.5)  # half the last digit given


def test_nist_water_converged():
    energy = intermolecular_energy(nist_water(), **CONVERGED)
    # NIST's total is a sum with two terms that are rounded to 10 K.
    assert energy == pytest.approx(NIST_COULOMB, abs=10.0)
