"""What `compile` does with a model that it cannot trace, or that a trace gets wrong."""

import copy
import inspect

import faulty_models
import numpy as np
import pytest
import torch
from ase.build import bulk
from faulty_models import Sound
from model_outputs import assert_same_outputs, batch_for
from tiny_structures import crystal, molecule
from torch import nn

from forcebench import Batch, Calculator, check, prepare
from forcebench.compiler import check as graph_check
from forcebench.errors import Unsupported, WrongDerivative


class Spring(nn.Module):
    cutoff = 3.0

    def __init__(self, shape=torch.square):
        super().__init__()
        self.shape = shape
        self.length = nn.Parameter(torch.tensor(1.3, dtype=torch.float64))

    def forward(self, batch):
        stretch = batch.vectors().norm(dim=1, keepdim=True) - self.length
        return self.shape(stretch).sum()[None]


def branch(x):
    return x.square() if x.max() > 0 else x


def selection(x):
    return x[x > 0].square().view(len(x[x > 0]))


def through_numpy(x):
    return x * torch.tensor(np.sin(x.detach().numpy()))


@pytest.mark.parametrize(
    ("shape", "cure"), [(branch, "torch.where"), (selection, "mask"), (through_numpy, "NumPy")]
)
def test_an_untraceable_line_is_named(shape, cure):
    model = Spring(shape)
    (_, line), start = inspect.getsourcelines(shape)
    with pytest.raises(Unsupported, match=f"test_check.py:{start + 1}") as raised:
        prepare(model, "compile")(batch_for(model, molecule()))
    assert line.strip() in str(raised.value)
    assert cure in str(raised.value)


def test_a_wrong_second_derivative_is_withheld_every_time():
    model = Spring(faulty_models.tanh_that_a_trace_gets_wrong)
    fast = prepare(model, "compile")
    for _ in range(2):
        with pytest.raises(WrongDerivative, match="forces_loss_gradients of length"):
            fast(batch_for(model, molecule()))
    assert model.length.grad is None


def test_neither_dropout_nor_a_layer_of_zeros_hides_a_wrong_derivative():
    class Faulty(nn.Module):
        def forward(self, x):
            return faulty_models.tanh_that_a_trace_gets_wrong(x)

    model = Spring(nn.Sequential(Faulty(), nn.Dropout(0.3), last := nn.Linear(1, 1)).double())
    nn.init.zeros_(last.weight)
    with pytest.raises(WrongDerivative, match="forces_loss_gradients of length"):
        prepare(model, "compile")(batch_for(model, molecule()))


def test_a_large_batch_is_checked_on_a_part(monkeypatch):
    monkeypatch.setattr(graph_check, "MOST_EDGES", 100)
    seen, vectors = [], Batch.vectors

    def watched(batch):
        if type(batch.shifts) is torch.Tensor:
            seen.append(len(batch.shifts))
        return vectors(batch)

    monkeypatch.setattr(Batch, "vectors", watched)
    model = Spring(faulty_models.tanh_that_a_trace_gets_wrong)
    with pytest.raises(WrongDerivative):
        prepare(model, "compile")(batch_for(model, crystal() * 4))
    assert 100 <= min(seen) <= max(seen) < 150


def test_norms_train_as_in_eager_on_one_graph_and_count_each_call_once():
    torch.manual_seed(10)  # the first bias, which has no gradient, gets the most rounding
    instances = nn.InstanceNorm1d(2, affine=True, track_running_stats=True)
    layers = [nn.Linear(1, 6), nn.BatchNorm1d(6), nn.GELU(), nn.Unflatten(1, (2, 3)), instances]
    model = Spring(nn.Sequential(*layers, nn.GLU(1), nn.Mish()).double())
    twin, results = copy.deepcopy(model), []
    for subject, strategy in ((model, "compile"), (twin, "eager")):
        fast = prepare(subject, strategy)
        for atoms in (molecule(), crystal()):
            fast(batch_for(model, atoms))["forces"].square().sum().backward()
        assert fast.compilations == (strategy == "compile")
        gradients = torch.cat([x.grad.flatten() for x in subject.parameters()])
        results.append({"gradients": gradients, **dict(subject.named_buffers())})
    assert_same_outputs(*results, tolerance=1e-9)


def test_a_buffer_that_is_assigned_anew_is_updated():
    class Ramp(nn.Module):
        def __init__(self):
            super().__init__()
            self.strength = nn.Buffer(torch.tensor(1.0, dtype=torch.float64))

        def forward(self, x):
            energy = x.square() * self.strength
            self.strength = 2 * self.strength
            return energy

    found = []
    for strategy in ("compile", "eager"):
        fast = prepare(Spring(Ramp()), strategy)
        losses = [fast(batch_for(fast, molecule()))["forces"].square().sum() for _ in range(3)]
        found.append({"length": torch.autograd.grad(sum(losses), fast.length)[0]})
        assert fast.shape.strength == 8
    assert_same_outputs(*found)


def test_a_strided_buffer_keeps_its_updates():
    class Ramp(nn.Module):
        def __init__(self):
            super().__init__()
            self.strengths = nn.Buffer(torch.ones(2, 3, dtype=torch.float64).T)

        def forward(self, x):
            self.strengths.mul_(2)
            return x.square() * self.strengths.sum()

    fast = prepare(Spring(Ramp()), "compile")
    for _ in range(3):
        fast(batch_for(fast, molecule()))
    assert (fast.shape.strengths == 8).all()


def test_dropout_and_a_crystal_at_rest_raise_no_alarm():
    layers = [nn.Linear(1, 5), nn.Dropout(0.3), nn.Tanh(), nn.Linear(5, 5), nn.Dropout(0.1)]
    model = Spring(nn.Sequential(*layers)).float()
    batch = batch_for(model, bulk("C", cubic=True)).to(torch.float32)
    assert prepare(model, "compile")(batch)["forces"].abs().max() > 1e-2
    with torch.no_grad():
        assert prepare(model.eval(), "compile")(batch)["forces"].abs().max() < 1e-4


def test_the_calculator_runs_compiled():
    found = []
    for strategy in ("compile", "eager"):
        atoms = crystal()
        atoms.calc = Calculator(Spring(), strategy)
        found.append({"stress": atoms.get_stress(), "forces": atoms.get_forces()})
    assert_same_outputs(*found)


@pytest.mark.slow
def test_check_passes_a_sound_model_under_compile():
    report = check(Sound(), "compile")
    assert report.ok, report
