import copy

import custom_op_models
import faulty_models
import pytest
import torch
from ase.build import bulk
from faulty_models import Sound
from tiny_models import FAMILIES, slow_for_dpa3, tiny_model

import forcebench
from forcebench import check
from forcebench.errors import InputError, Unsupported

# The quantity that must fail, and words of the probe or of the cause.
FAULTS = {
    "NoGraphInForces": ("force_loss_gradients", "create_graph"),
    "DirectForces": ("forces", "non-conservative"),
    "MeantDetach": ("forces", "detach() at faulty_models.py"),
    "GeometryWithoutGrad": ("forces", "no_grad or a custom function at faulty_models.py"),
    "OnceDifferentiable": ("force_loss_gradients", "once_differentiable"),
    "SavedSlope": ("hvp", "their own derivative"),
    "ZeroBackward": ("forces", "non-conservative"),
    "SlightlyWrongBackward": ("forces", "non-conservative"),
    "HiddenParameter": ("force_loss_gradients", ".data at faulty_models.py"),
    "ForwardModeThroughLayerNorm": ("force_loss_gradients", "their own derivative"),
    "CacheWithItsGraph": ("force_loss_gradients", "as in a cache"),
    "DetachedCache": ("stress", "repeated calls"),
    "BakedWeights": ("forces", "changed weights"),
    "CacheByAddress": ("forces", "inputs changed in place"),
    "PaddedEdge": ("forces", "SqrtBackward"),
    "RootOfNoNeighbours": ("force_loss_gradients", "atom without neighbours"),
    "PolarAngle": ("forces", "bonds along the axes"),
    "DivisionInsideWhere": ("forces", "NaN"),
    "TransposedCell": ("energy", "lattice vectors as rows"),
    "CellOutsideTheGraph": ("stress", "detach() at"),
    "VolumeTermMissing": ("stress", "volume"),
    "StressOfWrongSign": ("stress", "wrong sign"),
    "WrongForThreeStructures": ("energy", "batch of 3"),
    "FirstCellForAll": ("forces", "batch of 2"),
    "ReadsRawMemory": ("forces", "contiguous"),
    "NearestImageOnly": ("forces", "unwrapped"),
    "PaddingInFirstAtom": ("energy", "padding"),
    "NoEnvelope": ("energy", "crossing the cutoff"),
    "LinearEnvelope": ("forces", "crossing the cutoff"),
    "DropsNeighbours": ("forces", "dropped past"),
    "KeepsEveryGraph": ("memory", "stays alive"),
    "CentresItsInput": ("inputs", "in place"),
    "Dropout": ("energy", "model.eval()"),
    "CompiledInside": ("force_loss_gradients", "double backward"),
    "CompiledForEachSize": ("recompilations", "dynamic=False"),
    "TracedActivation": ("force_loss_gradients", "their own derivative"),
    "BakedAtomCount": ("forces", "trace freezes"),
    "ForwardModeThroughCustomOp": ("forces", "non-conservative"),
    "MissingGradientAsZeros": ("forces", "non-conservative"),
    "OverflowingSlope": ("forces", "ExpBackward"),
    "OverwritingSum": ("forces", "non-conservative"),
    "ProductsInTenBits": ("forces", "rounds to float16"),
    "Flat": ("forces", "nothing could fail"),
}


def made(name):
    torch.manual_seed(0)
    return (getattr(custom_op_models, name, None) or getattr(faulty_models, name))()


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_with_its_quantity_and_cause(name):
    quantity, words = FAULTS[name]
    report = check(made(name))
    assert not report.ok
    found = [f"{one.probe}: {one.cause}" for one in report.failures if one.quantity == quantity]
    assert any(words in text for text in found), report
    assert quantity in str(report).splitlines()[0]


def test_a_cast_to_float32_is_a_fault_only_in_a_float64_model():
    report = check(made("SumInFloat32"), dtype=torch.float64)
    assert "forces" in report.wrong, report
    assert "rounds to float32 at faulty_models.py" in report.failures[0].cause
    report = check(made("SumInFloat32"))
    assert report.ok and "own precision" in str(report.notes), report


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "name",
    [
        "Sound",
        "OwnForces",
        "OwnStress",
        "Kinked",
        "LargeOffset",
        "HarmlessDetach",
        "KeepsItsLastEnergy",
    ],
)
def test_a_sound_model_raises_no_alarm(name, dtype):
    report = check(made(name), dtype=dtype)
    assert report.ok, report
    assert {"forces", "hvp", "force_loss_gradients"} <= {one.quantity for one in report.findings}


@pytest.mark.parametrize("family", slow_for_dpa3(FAMILIES))
def test_our_models_pass(family):
    report = check(tiny_model(family).float())
    assert report.ok, report
    assert not report.skipped


def test_a_strategy_that_is_refused_a_derivative_fails():
    """`torch.func.grad` raises at a custom op that has only a backward."""
    model = made("Sound")
    model.activation = custom_op_models.tanh_op
    assert check(model).ok
    assert "forces" in {one.quantity for one in check(model, "functional").failures}


def test_a_strategy_is_judged_against_the_model(monkeypatch):
    assert check(tiny_model("schnet"), "custom_op").ok
    convolution = type(tiny_model("schnet").interactions[0].convolution)
    native = convolution.native
    monkeypatch.setattr(
        convolution, "native", lambda self, x, *rest: native(self, x.detach(), *rest)
    )
    report = check(tiny_model("schnet"), "custom_op")
    assert "forces" in {one.quantity for one in report.failures}
    assert "custom_op" in report.failures[0].cause


def test_only_the_parameters_that_are_wrong_are_named():
    failures = check(made("HiddenParameter")).failures
    assert {name for one in failures for name in one.parameters} == {"radial.bias"}


def test_the_model_and_the_random_state_are_left_alone():
    model = made("KeepsItsLastEnergy")
    weights = copy.deepcopy(model.state_dict())
    model(forcebench.Batch.from_atoms(bulk("C"), model.cutoff))  # leaves a graph in the model
    state = torch.get_rng_state()
    assert check(model, structures=bulk("C", cubic=True).repeat((1, 1, 2))[:-1]).ok
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in model.parameters())
    assert torch.equal(state, torch.get_rng_state())


def test_what_was_not_checked_is_said():
    report = check(made("OwnForces").requires_grad_(False))
    assert report.ok
    assert set(report.skipped) == {"stress", "force_loss_gradients"}
    assert "not checked" in str(report)


def test_bad_input_is_no_verdict():
    with pytest.raises(InputError, match=r"atomic numbers \[29\].*faulty_models.py:\d+"):
        check(Sound(), structures=bulk("Cu"))
    with pytest.raises(InputError, match="name the strategy"):
        check(forcebench.prepare(Sound(), "eager"))
    with pytest.raises(Unsupported, match="no module with a native kernel"):
        check(Sound(), "custom_op")


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("OnceDifferentiable", {"force_loss_gradients"}),
        ("DetachedCache", {"stress", "parameter_gradients"}),
    ],
)
def test_forces_that_are_right_are_called_right(name, wrong):
    report = check(made(name))
    assert {one.quantity for one in report.failures} == wrong
    assert "forces" in {one.quantity for one in report.findings}
