"""Velocity Verlet at constant energy, on a neighbour list with a skin.

A model with random weights is no bound potential: left alone, its atoms fall onto each other. So
`confined` scales its energy to give gentle forces, and holds each atom in a soft well around its
start. Neither changes the work in a step, and the sum is still conserved.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from forcebench.core.batch import Batch
from forcebench.core.declared import cutoff_of
from forcebench.core.settings import require_count, require_positive
from forcebench.gate import Gate
from forcebench.gate.probe import Probe
from forcebench.systems.workload import Floats, Workload
from forcebench.tasks import Loop
from forcebench.tasks.forces import Forces
from forcebench.verify.comparison import Quantities
from forcebench.verify.verdict import Wrong

_BOLTZMANN = 8.617333262e-5  # eV/K
_DALTON = 103.642696  # eV fs²/Å²
_LARGEST_FORCE = 0.1  # eV/Å, of the scaled model at the start
_WELL = 6.0  # eV/Å⁴; kT at 0.26 Å and room temperature, so lists go stale but bonds do not cross


@dataclass
class _Trajectory:
    energies: list[float] = field(default_factory=list)  # total, eV per atom
    temperatures: list[float] = field(default_factory=list)
    edges: list[int] = field(default_factory=list)  # of each list that was built
    positions: Floats | None = None  # of the last step, with the model's outputs there
    outputs: Quantities = field(default_factory=dict)


class Dynamics(Forces, Loop):
    """`timestep` is in fs, `temperature` in K and `skin` in Å."""

    def __init__(
        self,
        steps: int = 100,
        timestep: float = 0.5,
        temperature: float = 300.0,
        skin: float = 0.5,
        confined: bool = True,
    ) -> None:
        require_count("task.steps", steps, least=2)
        require_positive("task.timestep", timestep)
        require_positive("task.temperature", temperature, or_zero=True)
        require_positive("task.skin", skin, or_zero=True)
        self.steps, self.timestep, self.temperature, self.skin = steps, timestep, temperature, skin
        self.confined = confined

    def first_probe(self, whole: Probe) -> Probe:
        return replace(whole, skin=self.skin)

    def run(self, fast: nn.Module, first: Probe) -> Iterator[None]:
        self._last = _Trajectory()
        return self._integrate(fast, first, self._last)

    def conclude(self, gate: Gate, step_seconds: float) -> dict[str, float]:
        last = self._last
        assert last.positions is not None
        end = gate.probe.on(_first_copy_at(gate.probe.workload, last.positions))
        if end.workload.copies == 1:
            # The reference builds a new list, so this also shows that the old one lacked no pair.
            gate.judge("trajectory_end", last.outputs, gate.reference.expected(end, keep=False))
        else:  # rounding has parted the copies, so the first one is tiled again
            gate.check("trajectory_end", end, keep=False)

        def eager_drift(eager: nn.Module, probe: Probe) -> float:
            trajectory = _Trajectory()
            list(self._integrate(eager, probe, trajectory))
            return self._drift(trajectory)

        return {
            "ns_per_day": self.timestep * 1e-6 * 86400 / step_seconds,
            "temperature_kelvin": float(np.mean(last.temperatures)),
            "rebuilds": len(last.edges) - 1,
            "fewest_edges": min(last.edges),
            "most_edges": max(last.edges),
            "energy_drift_ev_per_atom_ps": self._drift(last),
            "eager_energy_drift_ev_per_atom_ps": gate.reference.computed(
                "drift", eager_drift, gate.probe, gate.probe.dtype
            ),
        }

    def _integrate(self, fast: nn.Module, probe: Probe, into: _Trajectory) -> Iterator[None]:
        frames = probe.workload.frames
        ends = np.cumsum([len(frame.numbers) for frame in frames])[:-1]
        numbers = np.concatenate([frame.numbers for frame in frames])
        masses = _DALTON * probe.workload.masses[numbers, None]
        velocities = probe.noise(3) * np.sqrt(_BOLTZMANN * self.temperature / masses)
        positions = start = listed_at = probe.positions()
        scale, well = (0.0, _WELL) if self.confined else (1.0, 0.0)
        batch = None
        yield
        for step in range(self.steps):
            if batch is None or _squares(positions - listed_at).max() > (self.skin / 2) ** 2:
                parts = zip(frames, np.split(positions, ends), strict=True)
                moved = [replace(frame, positions=part) for frame, part in parts]
                reach = cutoff_of(fast) + self.skin
                batch = Batch.from_atoms(moved, reach, probe.dtype, probe.device)
                batch, listed_at = batch.indexed(fast), positions
                into.edges.append(len(batch.shifts))
            with torch.no_grad():
                outputs = fast(batch.moved(torch.from_numpy(positions).to(batch.positions)))
            energy, forces = (outputs[name].cpu().numpy() for name in ("energy", "forces"))
            energy, forces = energy.astype(np.float64), forces.astype(np.float64)
            if not (np.isfinite(energy).all() and np.isfinite(forces).all()):
                raise Wrong(f"the energy or forces are NaN or infinite at step {step} of the run")
            into.positions = positions
            into.outputs = {"energy": torch.from_numpy(energy), "forces": torch.from_numpy(forces)}

            scale = scale or _LARGEST_FORCE / np.sqrt(_squares(forces).max())
            stretch = _squares(positions - start)
            forces = scale * forces - 4 * well * stretch * (positions - start)
            half_kick = self.timestep / 2 * forces / masses
            if step:
                velocities = velocities + half_kick
            kinetic = (masses * _squares(velocities)).sum() / 2
            total = kinetic + scale * energy.sum() + well * (stretch**2).sum()
            into.energies.append(total / len(positions))
            into.temperatures.append(2 * kinetic / (_BOLTZMANN * velocities.size))
            velocities = velocities + half_kick
            positions = positions + self.timestep * velocities
            yield

    def _drift(self, trajectory: _Trajectory) -> float:
        picoseconds = np.arange(self.steps) * self.timestep / 1000
        change = np.array(trajectory.energies) - trajectory.energies[0]
        return float(np.polyfit(picoseconds, change, 1)[0])


def _squares(vectors: Floats) -> Any:
    return np.einsum("ij,ij->i", vectors, vectors)[:, None]


def _first_copy_at(workload: Workload, positions: Floats) -> Workload:
    first_copy = positions[np.unique(workload.origin, return_index=True)[1]]
    parts = zip(workload.base, workload.by_structure(first_copy), strict=True)
    return workload.with_base([replace(frame, positions=part) for frame, part in parts])
