"""Energy, forces and stress, with no graph kept."""

import numpy as np

from forcebench.errors import Unsupported
from forcebench.gate.probe import Probe
from forcebench.tasks.forces import Forces


class Stress(Forces):
    stress = True

    def first_probe(self, whole: Probe) -> Probe:
        if not any(frame.pbc.any() and np.linalg.det(frame.cell) for frame in whole.workload.base):
            raise Unsupported("stress needs a periodic cell with a volume, and the system has none")
        return whole
