"""A direct Ewald sum with analytic forces and stress. It shares no code with forcebench."""

import math
from itertools import product

import numpy as np

# e^2 / (4 pi eps_0) in eV Å, from CODATA 2018.
COULOMB = 1.602176634e-19 / (4 * math.pi * 8.8541878128e-12) * 1e10

# Both sums stop where their terms have fallen by exp(-_REACH^2), which is below rounding.
_REACH = 6.0


def ewald(atoms, alpha=0.6):
    """Energy, forces and stress of the atoms' initial charges, in a neutralising background."""
    charges, volume = atoms.get_initial_charges(), atoms.get_volume()
    waves = _lattice_points(2 * math.pi * atoms.cell.reciprocal().array, 2 * _REACH * alpha)
    real = _real_sum(atoms, alpha)
    smooth = wave_sum(atoms, alpha, waves[waves.any(1)])
    energy, forces, virial = (a + b for a, b in zip(real, smooth, strict=True))
    own = -alpha / math.sqrt(math.pi) * charges @ charges
    background = -math.pi * charges.sum() ** 2 / (2 * volume * alpha**2)
    return {
        "energy": COULOMB * np.array([energy + own + background]),
        "forces": COULOMB * forces,
        "stress": COULOMB * (virial - background * np.eye(3))[None] / volume,
    }


def wave_sum(atoms, alpha, waves):
    """Energy, forces and dE/dstrain from the given wave vectors, with a Coulomb constant of 1."""
    k2 = (waves**2).sum(1)
    weights = 2 * math.pi / atoms.get_volume() * np.exp(-k2 / (4 * alpha**2)) / k2
    terms = atoms.get_initial_charges()[:, None] * np.exp(1j * atoms.positions @ waves.T)
    factors = terms.sum(0)
    energies = weights * np.abs(factors) ** 2
    forces = 2 * ((terms * factors.conj()).imag * weights) @ waves
    stretch = (waves.T * energies * (2 / k2 + 1 / (2 * alpha**2))) @ waves
    return energies.sum(), forces, stretch - energies.sum() * np.eye(3)


def _real_sum(atoms, alpha):
    charges, positions = atoms.get_initial_charges(), atoms.get_positions(wrap=True)
    images = _lattice_points(atoms.cell.array, _REACH / alpha + atoms.cell.lengths().sum())
    energy, forces, virial = 0.0, np.zeros_like(positions), np.zeros((3, 3))
    for atom, position in enumerate(positions):
        vectors = positions + images[:, None] - position
        lengths = np.linalg.norm(vectors, axis=-1)
        near = (lengths > 1e-9) & (lengths < _REACH / alpha)
        vectors, r, products = vectors[near], lengths[near], charges[atom] * charges
        products = products[near.nonzero()[1]]
        screened = np.array([math.erfc(alpha * x) for x in r]) / r
        slopes = -(screened + 2 * alpha / math.sqrt(math.pi) * np.exp(-((alpha * r) ** 2))) / r
        pulls = (products * slopes / r)[:, None] * vectors
        energy += products @ screened / 2
        forces[atom] = pulls.sum(0)
        virial += vectors.T @ pulls / 2
    return energy, forces, virial


def _lattice_points(basis, radius):
    counts = np.ceil(radius * np.linalg.norm(np.linalg.inv(basis), axis=0)).astype(int)
    points = np.array(list(product(*(range(-n, n + 1) for n in counts)))) @ basis
    return points[np.linalg.norm(points, axis=1) < radius]
