"""Small structures with no symmetry, and the way to the public structure files."""

import os
from pathlib import Path

import numpy as np
import pytest
from ase import Atoms


def molecule():
    """Chiral, with bonds inside the covalent radii and two pairs further apart than 3 Å."""
    positions = [
        [0.02, -0.03, 0.05],
        [1.21, 0.33, -0.14],
        [-0.48, 0.81, 0.42],
        [-0.51, -0.64, -0.63],
        [1.83, -0.21, 0.31],
        [-1.37, -1.42, 0.66],
    ]
    return Atoms("COHHHO", positions)


def crystal():
    """A triclinic cell lower than 3 Å in every direction: atoms see their own images."""
    cell = [[2.81, 0.13, -0.22], [0.94, 2.69, 0.31], [-0.57, 0.83, 3.02]]
    fractions = [[0.04, 0.11, 0.07], [0.43, 0.22, 0.31], [0.61, 0.72, 0.58], [0.13, 0.58, 0.83]]
    return Atoms("COHH", scaled_positions=fractions, cell=cell, pbc=True)


def other_crystal():
    """Larger, left-handed, and without carbon."""
    cell = [[0.62, 4.13, 0.21], [3.71, 0.28, -0.43], [0.35, -0.91, 4.87]]
    fractions = [[0.12, 0.08, 0.21], [0.33, 0.17, 0.29], [0.71, 0.62, 0.55]]
    return Atoms("OHO", scaled_positions=fractions, cell=cell, pbc=True)


def rotation():
    """A proper rotation about no special axis, to apply to rows."""
    matrix = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    return matrix * np.sign(np.linalg.det(matrix))


def transformed(atoms, matrix):
    cell = atoms.cell.array @ matrix
    return Atoms(atoms.numbers, atoms.positions @ matrix, cell=cell, pbc=atoms.pbc)


def public_file(name):
    """The path of a public structure file. Skips the test if their folder is not given."""
    folder = os.environ.get("FORCEBENCH_STRUCTURES")
    if not folder:
        pytest.skip("FORCEBENCH_STRUCTURES is not set")
    return Path(folder) / name
