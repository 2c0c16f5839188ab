"""Faults that show only after another call, or on some structures, and their sound twins."""

from dataclasses import replace

import numpy as np
import torch
from ase import Atoms
from ase.calculators.lj import LennardJones
from faulty_models import OwnStress, Sound, _Tanh

from forcebench import Batch, prepare
from forcebench.checking import AtomsModel


class _Remembers(Sound):
    kept = None

    def remembered(self, key, value):
        """The value of the first call with this key, with the gradient of this call's."""
        if self.kept is None or self.kept[0] != key:
            self.kept = key, value.detach().clone()
        return self.kept[1] + (value - value.detach())


class StaleElements(_Remembers):
    def key(self, batch):
        return len(batch.numbers)

    def features(self, batch):
        return (
            super().features(batch)
            + self.remembered(self.key(batch), batch.numbers)[:, None].cos() * self.radial.bias
        )


class ElementsByFormula(StaleElements):
    def key(self, batch):
        return sorted(batch.numbers.tolist())


class ElementsByValue(StaleElements):
    """Sound."""

    def key(self, batch):
        return batch.numbers.tolist()


class StaleNeighbours(_Remembers):
    def vectors(self, batch):
        senders = self.remembered((batch.edges.shape, batch.numbers.shape), batch.edges[1])
        return batch.vectors() + batch.positions[senders] - batch.positions[batch.edges[1]]


class CellByVolume(_Remembers):
    def cell_energy(self, batch):
        key = batch.cell.det().log().round(decimals=4).tolist()
        return self.stiffness / self.remembered(key, batch.cell.square().sum((1, 2)))


class StaleSizes(_Remembers):
    def total(self, energies, batch):
        owners = self.remembered((len(energies), len(batch.cell)), batch.structure)
        return energies.new_zeros(len(batch.cell)).index_add(0, owners, energies)


class WeightsByVersion(_Remembers):
    def activation(self, values):
        return values.tanh() * self.remembered(self.stiffness._version, self.stiffness) / 30


class FoldedForEvaluation(_Remembers):
    def activation(self, values):
        stiffness = self.stiffness if self.training else self.remembered(0, self.stiffness)
        return values.tanh() * stiffness / 30


class FoldedWithoutGrad(_Remembers):
    def activation(self, values):
        folded = not torch.is_grad_enabled()
        return (
            values.tanh() * (self.remembered(0, self.stiffness) if folded else self.stiffness) / 30
        )


class BackwardReadsTheModule(Sound):
    def activation(self, values):
        self.latest = values
        return _Tanh.apply(values, lambda gradient, _: gradient * (1 - self.latest.tanh() ** 2))


class NearestFew(Sound):
    most = 6

    def messages(self, batch):
        receiver = batch.edges[0].contiguous()
        order = (batch.vectors().norm(dim=1).double() + 100.0 * receiver).argsort(stable=True)
        rank = order.argsort() - torch.searchsorted(receiver, receiver)
        return super().messages(batch) * (rank < self.most)[:, None]


class NearestMany(NearestFew):
    most = 50


class InnerCutoff(Sound):
    def envelope(self, distances):
        return super().envelope(distances) * (1 + 0.02 * (distances < 2.2))


class CoreWithoutGradient(Sound):
    def envelope(self, distances):
        return super().envelope(distances) + (0.8 - distances.detach()).relu() ** 3


class NoOwnImages(Sound):
    def messages(self, batch):
        return super().messages(batch) * (batch.edges[0] != batch.edges[1])[:, None]


class SignedVolume(OwnStress):
    def forward(self, batch):
        outputs = super().forward(batch)
        return outputs | {"stress": outputs["stress"] * batch.cell.det().sign()[:, None, None]}


class AlwaysPeriodic(Sound):
    def forward(self, batch):
        owned = [batch.structure == n for n in range(len(batch.cell))]
        positions, cells = batch.positions.detach(), batch.cell.detach()
        frames = [
            Atoms(batch.numbers[x], positions[x], cell=cell.numpy(), pbc=True)
            for x, cell in zip(owned, cells, strict=True)
        ]
        return super().forward(
            Batch.from_atoms(frames, self.cutoff, positions.dtype).moved(
                batch.positions, batch.cell
            )
        )


class ElementsAsTheyCome(Sound):
    def forward(self, batch):
        return super().forward(replace(batch, numbers=batch.numbers.unique(return_inverse=True)[1]))


class FirstChunkOnly(Sound):
    def messages(self, batch):
        return super().messages(batch) * (batch.edges[0] < 1024)[:, None]


class AngleOfAStraightLine(Sound):
    def features(self, batch):
        vectors = batch.vectors()
        dipoles = torch.zeros_like(batch.positions).index_add(0, batch.edges[0], vectors)
        return super().features(batch) + dipoles.square().sum(1, keepdim=True).sqrt() * 0


class Bfloat16Products(Sound):
    def features(self, batch):
        with torch.autocast("cpu", torch.bfloat16):
            return super().features(batch).to(batch.positions.dtype) + self.radial(
                self.stiffness[None] / 30
            )


class InAField(Sound):
    """Sound."""

    def messages(self, batch):
        return super().messages(batch) * (1 + batch.vectors()[:, 2:] / 4)


class AsksForTheCellsGradient(Sound):
    """Sound."""

    def forward(self, batch):
        batch.positions.requires_grad_(), batch.cell.requires_grad_()
        return super().forward(batch)


class Float32Only(Sound):
    """Sound. In float64 it raises, as its weights then meet float32 vectors."""

    def vectors(self, batch):
        return batch.vectors().float()


class OwnInputs(AtomsModel):
    """Sound."""

    cutoff, stress_factor = Sound.cutoff, 1.0

    def __init__(self):
        super().__init__()
        self.network = Float32Only()

    def predict(self, structures):
        batch = Batch.from_atoms(structures, self.cutoff, torch.float32)
        outputs = prepare(self.network, "eager", stress=True)(batch)
        return outputs | {"stress": outputs["stress"] * self.stress_factor}


class OwnInputsWithOtherStress(OwnInputs):
    stress_factor = 1.02


class SmoothPairs(LennardJones):
    """Sound."""

    def __init__(self):
        super().__init__(sigma=1.0, epsilon=0.1, rc=3.0, smooth=True)
        self.cutoff = 3.0


class TruncatedPairs(SmoothPairs):
    def __init__(self):
        LennardJones.__init__(self, sigma=1.3, epsilon=0.1, rc=2.0)
        self.cutoff = 2.0


class ScaledForces(SmoothPairs):
    def calculate(self, *args, **kwargs):
        super().calculate(*args, **kwargs)
        self.results["forces"] = 1.01 * self.results["forces"]


class IgnoresANewCell(SmoothPairs):
    def check_state(self, atoms, tol=1e-15):
        return [change for change in super().check_state(atoms, tol) if change != "cell"]


class RaisesOnOtherElements(SmoothPairs):
    def calculate(self, atoms, *args, **kwargs):
        same_size = self.__dict__.setdefault("seen", {}).setdefault(
            len(atoms), atoms.numbers.copy()
        )
        if not np.array_equal(same_size, atoms.numbers):
            raise KeyError("no such element in the table")
        super().calculate(atoms, *args, **kwargs)
