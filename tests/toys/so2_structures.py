"""Structures for the packages with SO(2) convolutions, which run without pytest."""

import numpy as np
from ase import Atoms


def octahedron():
    """An edge along each of the six axis directions, of six lengths."""
    arms = np.concatenate([np.eye(3), -np.eye(3)]) * np.linspace(1.0, 1.5, 6)[:, None]
    return Atoms("OH6", [(0, 0, 0), *arms], cell=[20, 20, 20])


def periodic(seed=0):
    positions = np.random.default_rng(seed).uniform(0, 4, (7, 3))
    return Atoms("O2H5", positions, cell=[[4, 0, 0], [0.5, 4.2, 0], [0, 0.3, 4.4]], pbc=True)
