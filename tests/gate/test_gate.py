import copy
from dataclasses import replace

import pytest
import torch
from ase.build import bulk
from torch.autograd.function import once_differentiable
from toy_potential import Toy, workload

from forcebench import prepare
from forcebench.gate import Gate
from forcebench.gate.probe import Probe
from forcebench.gate.reference import Reference
from forcebench.systems import Workload
from forcebench.tasks.forces import Forces
from forcebench.tasks.hvp import HessianVector
from forcebench.tasks.stress import Stress
from forcebench.tasks.train import Train
from forcebench.verify.precision import default_dtype
from forcebench.verify.verdict import Inconclusive

both_dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
TASKS = [Forces, Stress, Train, HessianVector]


def gated(task, fault=None, dtype=torch.float32, system=None, build=Toy, identity=None):
    """The gate after all its checks. `fault(model, fast)` spoils the subject alone."""
    task, system = task(), system or workload("water", atoms=24)
    with default_dtype(dtype):
        torch.manual_seed(0)
        model = build()
        reference = Reference(model, build, task, identity)
        task.configure(model)
        fast = prepare(model, "eager", stress=task.stress)
        if fault:
            fault(model, fast)
        probe = Probe(system, dtype, torch.device("cpu"), seed=0).on(system)
        gate = Gate(task, model, fast, reference, probe)
        gate.before_timing()
        gate.after_timing()
    return gate


def changing(name, change):
    def fault(model, fast):
        fast.register_forward_hook(lambda _, __, out: out | {name: change(out[name])})

    return fault


class OnceDifferentiableTanh(torch.autograd.Function):
    @staticmethod
    def forward(context, values):
        context.save_for_backward(values)
        return values.tanh()

    @staticmethod
    def backward(context, gradient):
        slope = once_differentiable(lambda _, x: 1 - x.tanh() ** 2)
        return gradient * slope(context, context.saved_tensors[0].detach())


@both_dtypes
@pytest.mark.parametrize("task", TASKS)
def test_a_sound_model_passes_every_check(task, dtype):
    verdict = gated(task, dtype=dtype, system=workload("crystal", atoms=10, structures=2)).verdict
    assert verdict.ok, verdict.reason
    assert {
        "finite_differences",
        "reference",
        "weight_update",
        "new_positions",
        "after_timing",
        "another_atom_count",
    } <= set(verdict.checks)
    assert max(verdict.errors.values()) < (1e-5 if dtype == torch.float32 else 1e-12)


def test_zero_forces_fail():
    verdict = gated(Forces, changing("forces", torch.zeros_like)).verdict
    assert verdict.errors["forces"] == 1
    assert verdict.reason.startswith("forces: zero or missing")


def test_nan_fails_and_is_stored_as_null():
    one_nan = changing("forces", lambda forces: forces.index_fill(0, torch.tensor(5), torch.nan))
    verdict = gated(Forces, one_nan).verdict
    assert "NaN" in verdict.reason
    assert verdict.fields()["errors"]["forces"] is None


@pytest.mark.parametrize(
    ("task", "name"), [(Forces, "energy"), (Forces, "forces"), (Stress, "stress")]
)
def test_half_a_percent_fails(task, name):
    assert gated(task, changing(name, lambda value: value * 1.005)).verdict.reason.startswith(name)


@both_dtypes
@pytest.mark.parametrize(
    ("task", "quantity"), [(Train, "force_loss_gradients"), (HessianVector, "hvp")]
)
def test_a_missing_second_derivative_fails(task, quantity, dtype):
    def once(model, fast):
        model.activation = OnceDifferentiableTanh.apply

    for fault in (once, changing("forces", torch.Tensor.detach)):
        verdict = gated(task, fault, dtype).verdict
        assert not verdict.ok
        assert verdict.errors["forces"] < 1e-5
        assert verdict.errors[quantity] > 0.05


def test_a_large_energy_term_does_not_hide_the_force_term():
    def offset():
        model = Toy()
        model.head.bias.data.fill_(-1e5)
        return model

    verdict = gated(Train, changing("forces", torch.Tensor.detach), build=offset).verdict
    assert verdict.errors["parameter_gradients"] < verdict.tolerances["parameter_gradients"]
    assert verdict.errors["force_loss_gradients"] == 1


@both_dtypes
@pytest.mark.parametrize("name", [name for name, _ in Toy().named_parameters()])
def test_one_percent_in_one_parameters_gradient_fails(name, dtype):
    def fault(model, fast):
        model.get_parameter(name).register_hook(lambda gradient: gradient * 1.01)

    verdict = gated(Train, fault, dtype).verdict
    assert name in verdict.reason
    assert verdict.parameter_errors.pop(name) == pytest.approx(0.01, rel=0.01)
    assert max(verdict.parameter_errors.values()) < 1e-4


def stale_weights(model, fast):
    fast.forward = prepare(copy.deepcopy(model), "eager").forward


def baked(field, unless_resized=True):
    def fault(model, fast):
        seen = {}

        def swap(_, arguments):
            (batch,) = arguments
            key = len(batch.numbers) if unless_resized else None
            return replace(batch, **{field: seen.setdefault(key, getattr(batch, field))})

        fast.register_forward_pre_hook(swap)

    return fault


def wears_out(model, fast):
    calls = iter(range(100))
    changing("forces", lambda forces: forces * (1.1 if next(calls) >= 3 else 1))(model, fast)


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        (stale_weights, "weight_update"),
        (baked("positions"), "new_positions"),
        (baked("cell", unless_resized=False), "another_atom_count"),
        (wears_out, "after_timing"),
    ],
)
def test_each_repeat_catches_what_the_earlier_checks_cannot(fault, check):
    assert gated(Forces, fault).verdict.reason.endswith(f"(check: {check})")


def test_the_weights_are_restored():
    gate = gated(Train)
    torch.manual_seed(0)
    torch.testing.assert_close(gate.model.state_dict(), Toy().state_dict(), rtol=0, atol=0)


class WrongSlope(Toy):
    def activation(self, values):
        return (1.01 * values - 0.01 * values.detach()).tanh()


class WrongCurvature(Toy):
    def activation(self, values):
        return OnceDifferentiableTanh.apply(values)


class DeafToTheCell(Toy):
    def forward(self, batch):
        return super().forward(batch.moved(batch.positions, batch.cell.detach()))


@pytest.mark.parametrize(
    ("task", "build", "quantity"),
    [
        (Forces, WrongSlope, "forces"),
        (Stress, DeafToTheCell, "stress"),
        (HessianVector, WrongCurvature, "hvp"),
        (Train, WrongCurvature, "force_loss_gradients"),
    ],
)
def test_finite_differences_catch_a_model_whose_own_backward_is_wrong(task, build, quantity):
    verdict = gated(task, dtype=torch.float64, build=build).verdict
    assert "finite differences" in verdict.reason
    assert f"{quantity} by" in verdict.reason
    assert verdict.errors[quantity] < 1e-12  # it agrees with itself
    assert verdict.errors["finite_differences"] > 10 * verdict.tolerances["finite_differences"]


def test_a_reference_that_is_zero_is_no_pass():
    lone_atom = Workload.from_atoms([bulk("Cu")])
    with pytest.raises(Inconclusive, match="forces is too near zero"):
        gated(Forces, system=lone_atom)


@pytest.mark.parametrize(
    "perfect",
    [
        Workload.from_atoms([bulk("NaCl", "rocksalt", a=5.6, cubic=True)]),
        Workload.from_atoms([bulk("Cu")], repeat=[2, 2, 2]),
    ],
)
def test_a_perfect_crystal_is_rattled(perfect):
    verdict = gated(Forces, system=perfect).verdict
    assert verdict.ok
    assert "rattled" in verdict.checks
    assert not gated(Forces, changing("forces", torch.neg), system=perfect).verdict.ok


class LongRange(Toy):
    long_range = True


@both_dtypes
@pytest.mark.parametrize("task", TASKS)
def test_a_tiled_reference_equals_one_at_full_size(task, dtype):
    system = workload("crystal", atoms=5, elements=3, structures=2, repeat=[3, 1, 2])
    tiled, whole = (gated(task, None, dtype, system, build) for build in (Toy, LongRange))
    assert tiled.verdict.ok
    assert "tiled_reference" in tiled.verdict.checks
    assert "tiled_reference" not in whole.verdict.checks
    probe = replace(tiled.probe, rattle=1)
    torch.testing.assert_close(
        tiled.reference.expected(probe), whole.reference.expected(probe), rtol=1e-11, atol=1e-13
    )


def test_references_are_shared_on_disk_until_something_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("FORCEBENCH_CACHE", str(tmp_path))

    def builds(scale=1.0, **keys):
        built = []

        def build():
            built.append(Toy())
            built[-1].head.weight.data *= scale
            return built[-1]

        assert gated(Train, build=build, **keys).verdict.ok
        return len(built) - 1

    assert builds(identity="a") == 2
    assert builds(identity="a") == 0
    assert builds(identity="b") == 2
    assert builds(identity="a", scale=2.0) == 2
    assert builds(identity="a", system=workload("water", seed=1, atoms=24)) == 2


def test_a_topology_that_depends_on_the_positions_fails_once_they_move():
    class Stale(Toy):
        def topology(self, batch):
            return {"near": (batch.vectors().norm(dim=1) < 3.0).sum(0, keepdim=True)}

        def forward(self, batch):
            return super().forward(batch) * batch.topology(self)["near"]

    verdict = gated(Forces, build=Stale, system=workload("water", atoms=48)).verdict
    assert "new_positions" in verdict.reason
