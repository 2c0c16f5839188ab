from importlib import import_module

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk
from ase.vibrations import VibrationsData
from model_outputs import relative_error
from tiny_models import tiny_model
from tiny_structures import crystal, molecule
from torch import nn

from forcebench import Batch, Calculator, hessian
from forcebench.errors import InputError, Unsupported


class Spring(nn.Module):
    cutoff = 2.0

    def __init__(self):
        super().__init__()
        self.stiffness = nn.Parameter(torch.tensor(30.0, dtype=torch.float64))

    def forward(self, batch):
        energies = self.stiffness / 4 * (batch.vectors().norm(dim=1) - 1) ** 2
        owners = batch.structure[batch.edges[0]]
        return energies.new_zeros(len(batch.cell)).index_add(0, owners, energies)


def by_differences(model, atoms):
    calculator, rows = Calculator(model, "eager"), []
    for step in 1e-5 * np.eye(3 * len(atoms)).reshape(-1, len(atoms), 3):
        behind, ahead = atoms.copy(), atoms.copy()
        behind.positions -= step
        ahead.positions += step
        rows.append((calculator.get_forces(behind) - calculator.get_forces(ahead)).ravel() / 2e-5)
    return torch.tensor(np.array(rows))


@pytest.mark.parametrize("copies", [1, 7, 1000])
def test_it_equals_the_differences_of_the_forces(copies, monkeypatch):
    model, atoms = tiny_model("schnet"), crystal()
    module = import_module("forcebench.preparing.hessian")
    monkeypatch.setattr(module, "_copies", lambda batch: min(copies, 3 * len(atoms)))
    expected = by_differences(model, atoms)
    with torch.no_grad():
        found = hessian(model, atoms)
    assert (found - expected).abs().max() < 1e-6 * expected.abs().max()


def test_a_spring_has_its_frequency():
    atoms = Atoms("H2", [[0, 0, 0], [0.6, 0.8, 0]], masses=[1, 3])
    energies = VibrationsData.from_2d(
        atoms, hessian(Spring(), atoms, "eager").numpy()
    ).get_energies()
    quantum = 0.0646541 * (30 / 0.75) ** 0.5  # ħ √(k / μ) in eV
    np.testing.assert_allclose(np.abs(energies), [0, 0, 0, 0, 0, quantum], atol=1e-6)


def test_a_lone_atom_has_zeros():
    assert torch.equal(
        hessian(Spring(), Atoms("H"), "eager"), torch.zeros(3, 3, dtype=torch.float64)
    )


def test_forces_without_a_graph_are_refused():
    class Detached(Spring):
        def forward(self, batch):
            return {"energy": super().forward(batch), "forces": batch.positions.detach()}

    with pytest.raises(Unsupported, match="cannot be differentiated"):
        hessian(Detached(), molecule(), "eager")
    with pytest.raises(InputError, match="one ase"):
        hessian(Spring(), [molecule()])


class Cubic(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, cotangent):
        return 3 * ctx.saved_tensors[0] ** 2 * cotangent


class Pairs(nn.Module):
    """`extra` adds a term of each distance."""

    cutoff = 3.0

    def __init__(self, extra=torch.zeros_like):
        super().__init__()
        self.scale, self.extra = nn.Parameter(torch.tensor(1.0, dtype=torch.float64)), extra

    def forward(self, batch):
        distances = batch.vectors().norm(dim=1)
        energies = self.scale * (3 - distances).clamp(min=0) ** 3 + self.extra(distances)
        owners = batch.structure[batch.edges[0]]
        return energies.new_zeros(len(batch.cell)).index_add(0, owners, energies)


class CutForces(Pairs):
    """The forces are right, and that `share` of them is cut off from the positions."""

    def __init__(self, share):
        super().__init__()
        self.share = share

    def forward(self, batch):
        forces = 0
        for share, x in ((self.share, batch.positions.detach()), (1 - self.share, batch.positions)):
            energy = super().forward(batch.moved(x.requires_grad_()))
            forces -= share * torch.autograd.grad(energy.sum(), x, create_graph=True)[0]
        return {"energy": energy, "forces": forces}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "build",
    [
        lambda: CutForces(1),
        lambda: CutForces(0.01),
        lambda: Pairs(Cubic.apply),
        lambda: Pairs(lambda x: Cubic.apply(x).sin()),
        lambda: Pairs(lambda x: x.detach().square()),
        lambda: Pairs(nn.Dropout()),
    ],
    ids=["cut", "partly cut", "once", "once, inside", "cut energy", "dropout"],
)
def test_a_wrong_second_derivative_is_refused(build, dtype):
    with pytest.raises(Unsupported, match=r"derivative|differentiated"):
        hessian(build().to(dtype), crystal(), "eager")


class Normalised(Pairs):
    def __init__(self):
        super().__init__(lambda x: self.norm(x[:, None])[:, 0].tanh())
        self.norm = nn.BatchNorm1d(1).double()


class OneStructure(Pairs):
    def forward(self, batch):
        return super().forward(batch).sum()[None]


@pytest.mark.parametrize("build", [Normalised, OneStructure, lambda: Pairs(lambda x: x * x.sum())])
def test_structures_that_see_each_other_are_not_laid_side_by_side(build):
    model, atoms = build(), crystal()
    found = hessian(model, atoms, "eager")
    assert not any(buffer.any() for name, buffer in model.named_buffers() if "mean" in name)
    batch = Batch.from_atoms(atoms, model.cutoff, torch.float64)
    expected = torch.autograd.functional.hessian(
        lambda x: model(batch.moved(x))[0], batch.positions
    )
    assert relative_error(found, expected.view_as(found)) < 1e-11


@pytest.mark.parametrize(("name", "perfect"), [("schnet", False), ("deepmd", True), ("pme", True)])
def test_a_sound_float32_model_is_not_refused(name, perfect):
    atoms = bulk("C", a=3.7) * (2, 1, 1) if perfect else crystal()
    expected = hessian(tiny_model(name), atoms, "eager")
    assert relative_error(hessian(tiny_model(name).float(), atoms, "eager"), expected) < 1e-4


@pytest.mark.parametrize(
    "extra", [lambda x: x.float().square().double(), lambda x: torch.full_like(x, -2000.0)]
)
def test_a_cast_or_a_large_total_is_no_fault(extra):
    for dtype in (torch.float64, torch.float32):
        model = Pairs(lambda x: extra(x).to(x)).to(dtype)
        assert hessian(model, crystal(), "eager").abs().max() > 1


def test_it_has_the_structures_charge():
    atoms = Atoms(molecule()[:3], info={"charge": 3})
    expected = hessian(tiny_model("dpa3_sequential", charge_spin=(3, 2)), molecule()[:3], "eager")
    assert relative_error(hessian(tiny_model("dpa3_sequential"), atoms, "eager"), expected) < 1e-11
