"""Faults that need another call or another structure, float32 models, and the other ways in."""

import warnings

import faulty_models
import pytest
import subtle_models
import torch
from ase.build import bulk
from ase.calculators.emt import EMT
from faulty_models import Sound
from subtle_models import Float32Only
from tiny_models import FAMILIES, tiny_model
from torch import nn

from forcebench import Batch, check
from forcebench.errors import InputError
from forcebench.verify.verdict import Outcome

# The quantity that must be wrong, and words of the probe or of the cause.
FAULTS = {
    "StaleElements": ("forces", "from the elements is kept"),
    "ElementsByFormula": ("forces", "the order of the elements is kept"),
    "StaleNeighbours": ("forces", "the neighbour list is kept"),
    "CellByVolume": ("stress", "the cell is kept"),
    "StaleSizes": ("energy", "sizes is kept"),
    "WeightsByVersion": ("forces", "through `.data`"),
    "FoldedForEvaluation": ("forces", "weights in eval mode"),
    "FoldedWithoutGrad": ("energy", "from weights is kept"),
    "BackwardReadsTheModule": ("force_loss_gradients", "a second call spoils"),
    "NearestFew": ("energy", "only the nearest few"),
    "NearestMany": ("energy", "only the nearest few"),
    "InnerCutoff": ("energy", "a second cutoff"),
    "CoreWithoutGradient": ("forces", "close pair"),
    "NoOwnImages": ("forces", "own images"),
    "SignedVolume": ("stress", "left-handed"),
    "AlwaysPeriodic": ("forces", "`pbc` is not heeded"),
    "ElementsAsTheyCome": ("forces", "list of elements"),
    "FirstChunkOnly": ("forces", "large supercell"),
    "AngleOfAStraightLine": ("forces", "perfect crystal"),
    "Bfloat16Products": ("forces", "low precision"),
    "OwnInputsWithOtherStress": ("stress", "slope under a strain"),
    "TruncatedPairs": ("forces", "crossing the cutoff"),
    "ScaledForces": ("forces", "non-conservative"),
    "IgnoresANewCell": ("stress", "the cell is kept"),
    "RaisesOnOtherElements": ("forces", "KeyError at subtle_models.py"),
}
SOUND = [
    *("Sound", "OwnForces", "OwnStress", "Kinked", "LargeOffset", "HarmlessDetach"),
    *("KeepsItsLastEnergy", "ElementsByValue", "InAField", "AsksForTheCellsGradient"),
    *("Float32Only", "OwnInputs", "SmoothPairs"),
]


def made(name, seed=0):
    torch.manual_seed(seed)
    return (getattr(subtle_models, name, None) or getattr(faulty_models, name))()


def in_float32_only(name):
    torch.manual_seed(0)
    return type(name, (Float32Only, getattr(faulty_models, name)), {})()


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_with_its_quantity_and_cause(name):
    quantity, words = FAULTS[name]
    report = check(made(name))
    assert quantity in report.wrong, report
    found = [f"{one.probe}: {one.cause}" for one in report.failures if one.quantity == quantity]
    assert any(words in text for text in found), report


@pytest.mark.parametrize("name", SOUND[-6:])
def test_a_sound_model_raises_no_alarm(name):
    report = check(made(name))
    assert report.ok, report


@pytest.mark.slow
@pytest.mark.parametrize("name", [*SOUND, *FAMILIES])
def test_no_seed_raises_an_alarm(name):
    for seed in range(20):
        model = tiny_model(name, seed=seed).float() if name in FAMILIES else made(name, seed)
        report = check(model, seed=seed)
        assert report.ok, (seed, report)


def test_a_float32_model_is_told_what_could_not_be_told():
    report = check(made("Float32Only"))
    assert {"forces", "stress", "hvp", "force_loss_gradients"} <= {
        one.quantity for one in report.findings
    }
    assert "cannot be told from a right one" in " ".join(report.notes)


@pytest.mark.parametrize(
    ("name", "quantity"),
    [
        ("MeantDetach", "forces"),
        ("SavedSlope", "hvp"),
        ("HiddenParameter", "force_loss_gradients"),
        ("VolumeTermMissing", "stress"),
        ("NoEnvelope", "energy"),
    ],
)
def test_a_fault_is_found_without_float64(name, quantity):
    report = check(in_float32_only(name))
    assert "own precision" in str(report.notes)
    assert quantity in report.wrong, report


def test_a_total_that_hides_the_slopes_is_no_verdict():
    class Offset(Float32Only):
        def forward(self, batch):
            return super().forward(batch) + 1e6

    report = check(Offset())
    assert report.outcome is Outcome.CANNOT_TELL and not report.ok, report
    assert "reference energies" in report.failures[0].cause


def test_low_precision_is_not_blamed_on_a_cache():
    causes = {one.cause for one in check(made("Bfloat16Products")).failures}
    assert causes and all(cause.startswith("low precision") for cause in causes)


def with_reference_energies_on_a_large_cell(seed, dtype):
    class Summed(Sound):
        def total(self, energies, batch):
            return super().total(energies - 2041.3, batch)

    torch.manual_seed(seed)
    crystal = bulk("C", cubic=True).repeat(5)
    crystal.rattle(0.05, seed=seed)
    return check(Summed(), structures=crystal, dtype=dtype, seed=seed)


def test_a_float32_sum_that_loses_digits_on_a_large_cell_is_wrong():
    report = with_reference_energies_on_a_large_cell(0, torch.float32)
    assert report.wrong == ["energy"], report
    assert "float32 sum" in report.failures[0].cause


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_a_large_total_in_float64_raises_no_alarm(seed):
    report = with_reference_energies_on_a_large_cell(seed, torch.float64)
    assert report.ok, report


@pytest.mark.parametrize("seed", range(3))
def test_a_perfect_crystal_raises_no_alarm(seed):
    report = check(made("Sound", seed), structures=bulk("C", cubic=True), seed=seed)
    assert report.ok, report
    assert "rattled" in " ".join(report.notes)


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
def test_the_callers_mode_changes_no_verdict(mode):
    with mode():
        assert check(made("Sound")).ok
        assert "hvp" in check(made("SavedSlope")).wrong


def test_a_calculator_is_checked_to_its_first_derivatives():
    report = check(EMT(), structures=bulk("Cu", cubic=True))
    assert report.ok, report
    assert {one.quantity for one in report.findings} == {"energy", "forces", "stress"}
    assert {"hvp", "force_loss_gradients"} <= report.skipped.keys()


@pytest.mark.parametrize("name", ["OwnInputs", "SmoothPairs"])
def test_a_strategy_needs_a_model_that_takes_a_batch(name):
    with pytest.raises(InputError, match="takes a Batch"):
        check(made(name), "compile")


class Scaled(Sound):
    """`scale` is a frozen weight or a buffer. With `keeps`, its square is computed only once."""

    def __init__(self, kind, keeps):
        super().__init__()
        value, self.keeps, self.square = torch.tensor([1.0, 0.0, 2.0, 0.5]), keeps, None
        self.scale = nn.Buffer(value) if kind == "buffers" else nn.Parameter(value, False)

    def activation(self, values):
        if self.square is None or not self.keeps:
            self.square = self.scale.square()
        return values.tanh() * self.square


@pytest.mark.parametrize("kind", ["frozen weights", "buffers"])
@pytest.mark.parametrize("used", [False, True])
def test_a_value_that_is_cached_from_untrained_tensors_is_found(kind, used):
    model = Scaled(kind, keeps=True)
    if used:
        model(Batch.from_atoms(bulk("C"), model.cutoff))
    report = check(model)
    assert "forces" in report.wrong, report
    assert f"from {kind} is kept" in report.failures[0].cause


def test_untrained_tensors_that_are_read_in_each_call_raise_no_alarm():
    report = check(Scaled("buffers", keeps=False))
    assert report.ok and "changed buffers" in {one.probe for one in report.findings}, report


@pytest.mark.parametrize("name", ["Sound", "Dropout", "PaddedEdge"])
def test_no_state_of_the_process_changes_even_for_a_while(name):
    def state():
        modes = torch.get_default_dtype(), torch.is_anomaly_enabled(), list(warnings.filters)
        return modes, hash(torch.get_rng_state().numpy().tobytes())

    model, seen = made(name), []
    check(model)  # the first imports add filters
    model.register_forward_hook(lambda *_: seen.append(state()))
    before = state()
    check(model)
    assert seen and all(each == before for each in [*seen, state()])


def test_tensors_of_the_default_dtype_follow_the_copy():
    class Default(Sound):
        def total(self, energies, batch):
            return torch.zeros(batch.cell.shape[0]).index_add(0, batch.structure, energies)

    report = check(Default())
    assert report.ok and "own precision" not in str(report.notes), report
