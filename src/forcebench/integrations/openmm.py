"""OpenMM's CPU platform, the peer for PME. OpenMM-ML needs no code here: `launch` reaches it."""

# mypy: disable-error-code="import-not-found"

from dataclasses import dataclass

import numpy as np
import torch
from ase import units
from numpy.typing import NDArray

from forcebench.errors import Unsupported
from forcebench.integrations.common.engine import Engine, Request, Results, Step
from forcebench.models.pme import PME

_ENERGY = units.kJ / units.mol


@dataclass
class OpenMMPme(Engine):
    """The model's charges. From `cutoff`, in Å, and `tolerance`, OpenMM chooses its own mesh."""

    cutoff: float = 7.0
    tolerance: float = 1e-4

    def start(self, request: Request) -> Step:
        import openmm

        model, atoms = request.model(), request.atoms
        if not isinstance(model, PME) or request.stress or not atoms.pbc.all():
            raise Unsupported("OpenMM stands in only for PME, in a periodic cell, with no stress")
        if np.triu(atoms.cell, 1).any() or atoms.cell.diagonal().min() < 2 * self.cutoff:
            raise Unsupported("OpenMM needs a lower triangular cell that is two cutoffs wide")
        charges = dict(zip(model.elements, model.charges.tolist(), strict=True))
        system, force = openmm.System(), openmm.NonbondedForce()
        system.setDefaultPeriodicBoxVectors(*atoms.cell.array / units.nm)
        for number in atoms.numbers.tolist():
            system.addParticle(1.0)
            force.addParticle(charges[number], 1.0, 0.0)
        force.setNonbondedMethod(force.PME)
        force.setCutoffDistance(self.cutoff / units.nm)
        force.setEwaldErrorTolerance(self.tolerance)
        force.setUseDispersionCorrection(False)
        system.addForce(force)
        platform, threads = openmm.Platform.getPlatform("CPU"), str(torch.get_num_threads())
        context = openmm.Context(
            system, openmm.VerletIntegrator(1.0), platform, {"Threads": threads}
        )

        def step(positions: NDArray[np.float64]) -> Results:
            context.setPositions(positions / units.nm)
            state, system = context.getState(energy=True, forces=True), openmm.unit.md_unit_system
            energy = state.getPotentialEnergy().value_in_unit_system(system)
            forces = state.getForces(asNumpy=True).value_in_unit_system(system)
            return {"energy": energy * _ENERGY, "forces": forces * (_ENERGY / units.nm)}

        return step
