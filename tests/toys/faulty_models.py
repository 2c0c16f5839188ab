"""A sound potential, and one subclass for each way of getting its derivatives wrong."""

import functools

import torch
from torch import nn
from torch.autograd.function import once_differentiable
from torch.fx.experimental.proxy_tensor import make_fx


class Sound(nn.Module):
    cutoff = 3.5

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(10, 4)
        self.radial = nn.Linear(1, 4)
        self.norm = nn.LayerNorm(4)
        self.head = nn.Linear(4, 1)
        self.stiffness = nn.Parameter(torch.tensor(30.0))

    def vectors(self, batch):
        return batch.vectors()

    def envelope(self, distances):
        return (distances * torch.pi / self.cutoff).cos() + 1

    def activation(self, values):
        return values.tanh()

    def messages(self, batch):
        distances = self.vectors(batch).norm(dim=1, keepdim=True)
        sent = self.embedding(batch.numbers)[batch.edges[1]]
        return self.activation(self.radial(distances)) * self.envelope(distances) * sent / 4

    def features(self, batch):
        return self.embedding(batch.numbers).index_add(0, batch.edges[0], self.messages(batch))

    def cell_energy(self, batch):
        return self.stiffness / (1 + batch.cell.square().sum((1, 2)))

    def total(self, energies, batch):
        return energies.new_zeros(batch.cell.shape[0]).index_add(0, batch.structure, energies)

    def forward(self, batch):
        energies = self.head(self.norm(self.features(batch)))[:, 0]
        return self.total(energies, batch) + self.cell_energy(batch)


class OwnForces(Sound):
    create_graph = True

    def forward(self, batch):
        energy = super().forward(batch)
        (gradient,) = torch.autograd.grad(
            energy.sum(), batch.positions, create_graph=self.create_graph, retain_graph=True
        )
        return {"energy": energy, "forces": -gradient}


class Kinked(Sound):
    def activation(self, values):
        return nn.functional.leaky_relu(values, 0.1)  # four plain ones can all be dead


class LargeOffset(Sound):
    def total(self, energies, batch):
        return super().total(energies - 2000.0, batch)


class HarmlessDetach(Sound):
    def activation(self, values):
        return (values - values.detach().amax(1, keepdim=True)).softmax(1)


class KeepsItsLastEnergy(Sound):
    def forward(self, batch):
        self.last = super().forward(batch)
        return self.last


class NoGraphInForces(OwnForces):
    create_graph = False


class DirectForces(Sound):
    def forward(self, batch):
        pulls = self.messages(batch)[:, :1] * batch.vectors()
        forces = torch.zeros_like(batch.positions).index_add(0, batch.edges[0], pulls)
        return {"energy": super().forward(batch), "forces": forces}


class MeantDetach(Sound):
    def envelope(self, distances):
        return super().envelope(distances.detach())


class GeometryWithoutGrad(Sound):
    def vectors(self, batch):
        with torch.no_grad():
            return batch.vectors()


class _Tanh(torch.autograd.Function):
    @staticmethod
    def forward(context, values, slope):
        context.slope = slope
        context.save_for_backward(values)
        return values.tanh()

    @staticmethod
    def backward(context, gradient):
        return context.slope(gradient, *context.saved_tensors), None


class OnceDifferentiable(Sound):
    def activation(self, values):
        slope = once_differentiable(lambda _, gradient, x: gradient * (1 - x.tanh() ** 2))
        return _Tanh.apply(values, lambda *tensors: slope(None, *tensors))


class SavedSlope(Sound):
    def activation(self, values):
        return _Tanh.apply(values, lambda gradient, x: gradient * (1 - x.detach().tanh() ** 2))


class ZeroBackward(Sound):
    def vectors(self, batch):
        return batch.vectors().detach() + 0 * batch.vectors()


class SlightlyWrongBackward(Sound):
    def activation(self, values):
        return _Tanh.apply(values, lambda gradient, x: 1.001 * gradient * (1 - x.tanh() ** 2))


class HiddenParameter(Sound):
    def activation(self, values):
        return values.tanh() * self.radial.bias.data


class ForwardModeThroughLayerNorm(Sound):
    def forward(self, batch):
        def pair_energy(distances):
            return self.head(self.norm(self.radial(distances))) * self.envelope(distances)

        distances = batch.vectors().norm(dim=1, keepdim=True)
        energies, slopes = torch.func.jvp(pair_energy, (distances,), (torch.ones_like(distances),))
        atomic = distances.new_zeros(len(batch.numbers)).index_add(
            0, batch.edges[0], energies[:, 0]
        )
        pulls = 2 * slopes * batch.vectors() / distances
        forces = torch.zeros_like(batch.positions).index_add(0, batch.edges[0], pulls)
        return {"energy": self.total(atomic, batch), "forces": forces}


class _CachedCell(Sound):
    cached = None

    def cell_energy(self, batch):
        if self.cached is not None and torch.equal(self.cached[0], batch.cell):
            return self.stiffness * self.cached[1]
        kernel = 1 / batch.cell.square().sum((1, 2))
        self.cached = batch.cell.detach().clone(), self.stored(kernel)
        return self.stiffness * kernel


class CacheWithItsGraph(_CachedCell):
    def stored(self, kernel):
        return kernel


class DetachedCache(_CachedCell):
    def stored(self, kernel):
        return kernel.detach()


class BakedWeights(Sound):
    baked = None

    def activation(self, values):
        if self.baked is None:
            self.baked = self.stiffness.item()
        return values.tanh() * (self.stiffness - self.stiffness.detach() + self.baked) / 30


class CacheByAddress(Sound):
    cached = None

    def vectors(self, batch):
        vectors = batch.vectors()
        if self.cached is None or self.cached[0].data_ptr() != batch.positions.data_ptr():
            self.cached = batch.positions.detach(), vectors.detach()
        return self.cached[1] + vectors - vectors.detach()


class PaddedEdge(Sound):
    def messages(self, batch):
        padding = (batch.positions[:1] - batch.positions[:1]).square().sum().sqrt()
        return super().messages(batch) + 0 * padding


class RootOfNoNeighbours(Sound):
    def features(self, batch):
        around = super().features(batch) - self.embedding(batch.numbers)
        return super().features(batch) + around.square().sum(1, keepdim=True).sqrt() * around


class PolarAngle(Sound):
    def messages(self, batch):
        x, y, _ = batch.vectors().unbind(1)
        return super().messages(batch) * (x * x + y * y).sqrt()[:, None]


class DivisionInsideWhere(Sound):
    def activation(self, values):
        positive = values * (values > 0)
        return torch.where(positive > 0, positive**4 / positive, 0)


class TransposedCell(Sound):
    def vectors(self, batch):
        return batch.moved(batch.positions, batch.cell.mT).vectors()


class CellOutsideTheGraph(Sound):
    def vectors(self, batch):
        return batch.moved(batch.positions, batch.cell.detach()).vectors()


class VolumeTermMissing(Sound):
    def cell_energy(self, batch):
        return self.stiffness / batch.cell.detach().det().abs()


class OwnStress(Sound):
    sign = 1

    def forward(self, batch):
        strain = torch.zeros_like(batch.cell, requires_grad=True)
        positions = batch.positions + (batch.positions[:, None] @ strain[batch.structure])[:, 0]
        energy = super().forward(batch.moved(positions, batch.cell + batch.cell @ strain))
        gradient, virial = torch.autograd.grad(energy.sum(), [positions, strain], create_graph=True)
        stress = self.sign * virial / batch.cell.det().abs()[:, None, None]
        return {"energy": energy, "forces": -gradient, "stress": stress}


class StressOfWrongSign(OwnStress):
    sign = -1


class WrongForThreeStructures(Sound):
    def total(self, energies, batch):
        totals = super().total(energies, batch)
        return totals.flip(0) if len(totals) == 3 else totals


class FirstCellForAll(Sound):
    def vectors(self, batch):
        return batch.moved(batch.positions, batch.cell[:1].expand_as(batch.cell)).vectors()


class ReadsRawMemory(Sound):
    def vectors(self, batch):
        receiver, sender = batch.edges
        shifts = batch.shifts.as_strided(batch.shifts.shape, (3, 1))
        offsets = (shifts[:, :, None] * batch.cell[batch.structure[receiver]]).sum(1)
        return batch.positions[sender] + offsets - batch.positions[receiver]


class NearestImageOnly(Sound):
    def vectors(self, batch):
        receiver, sender = batch.edges
        shifts = batch.shifts.clamp(-2, 2)
        offsets = (shifts[:, :, None] * batch.cell[batch.structure[receiver]]).sum(1)
        return batch.positions[sender] + offsets - batch.positions[receiver]


class PaddingInFirstAtom(Sound):
    def features(self, batch):
        first = torch.zeros(1, dtype=torch.long)
        return super().features(batch).index_add(0, first, self.radial.bias.tanh()[None])


class NoEnvelope(Sound):
    def envelope(self, distances):
        return torch.ones_like(distances)


class LinearEnvelope(Sound):
    def envelope(self, distances):
        return self.cutoff - distances


class DropsNeighbours(Sound):
    def messages(self, batch):
        receiver = batch.edges[0].contiguous()
        rank = torch.arange(len(receiver)) - torch.searchsorted(receiver, receiver)
        return super().messages(batch) * (rank < 64)[:, None]


class SumInFloat32(Sound):
    def total(self, energies, batch):
        return super().total(energies.float(), batch).to(energies.dtype)


class KeepsEveryGraph(Sound):
    def forward(self, batch):
        energy = super().forward(batch)
        self.history = [*getattr(self, "history", []), energy]
        return energy


class CentresItsInput(Sound):
    def forward(self, batch):
        batch.positions.data -= batch.positions.data.mean(0)
        batch.numbers.clamp_(max=7)
        return super().forward(batch)


class Dropout(Sound):
    def activation(self, values):
        return nn.functional.dropout(values.tanh(), 0.2, self.training)


class Flat(Sound):
    def activation(self, values):
        return 0 * values


def tanh_that_a_trace_gets_wrong(values):
    """Right in value and slope. As with a shortcut for tracers, its curvature is then lost."""
    if type(values) is torch.Tensor:
        return values.tanh()
    return _Tanh.apply(values, lambda gradient, x: gradient * (1 - x.detach().tanh() ** 2))


class CompiledInside(Sound):
    def activation(self, values):
        return torch.compile(torch.tanh, backend="aot_eager")(values)


class CompiledForEachSize(Sound):
    def activation(self, values):
        return torch.compile(lambda x: x.tanh(), backend="eager", dynamic=False)(values)


class TracedActivation(Sound):
    """Differentiates a trace of its slope, with the `detach` node that autograd left in it."""

    def activation(self, values):
        return _Tanh.apply(values, _traced_slope())


@functools.cache
def _traced_slope():
    def slope(gradient, x):
        with torch.enable_grad():
            return torch.autograd.grad(x.tanh(), x, gradient, create_graph=True)[0]

    return make_fx(slope)(torch.ones(2), torch.ones(2, requires_grad=True))


class BakedAtomCount(Sound):
    def __init__(self):
        super().__init__()
        self.traced = None

    def total(self, energies, batch):
        self.traced = self.traced or make_fx(lambda x: x / len(x))(energies.detach())
        return super().total(self.traced(energies) * len(energies), batch)


class MissingGradientAsZeros(Sound):
    def forward(self, batch):
        energy, other = super().forward(batch), batch.positions.clone()
        (gradient,) = torch.autograd.grad(
            energy.sum(), other, create_graph=True, materialize_grads=True
        )
        return {"energy": energy, "forces": -gradient}


class OverflowingSlope(Sound):
    """SiLU written out, as a decomposition does, at arguments where exp overflows."""

    def activation(self, values):
        return values / (1 + (-2000 * values).exp())


class OverwritingSum(OwnForces):
    """Adds forces up as a runtime does whose `index_put` does not accumulate."""

    def forward(self, batch):
        outputs = super().forward(batch)
        first_two_as_one = torch.arange(len(batch.numbers)).clamp(min=1) % len(batch.numbers)
        forces = torch.zeros_like(batch.positions).index_put([first_two_as_one], outputs["forces"])
        return outputs | {"forces": forces}


class ProductsInTenBits(Sound):
    """What TF32 does to a product's factors."""

    def features(self, batch):
        features = super().features(batch)
        return features.half().to(features.dtype)
