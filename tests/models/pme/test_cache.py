import pytest
import torch
from model_outputs import assert_same_outputs, batch_for, everything
from tiny_models import tiny_model
from tiny_structures import crystal, other_crystal

from forcebench import check, prepare
from forcebench.models.pme import PME


@pytest.fixture
def kernels(monkeypatch):
    """A list that grows whenever a caching model computes its kernel."""
    computed, influence = [], PME.influence

    def counted(model, *arguments):
        computed.extend([None] * (model.cache is not None))
        return influence(model, *arguments)

    monkeypatch.setattr(PME, "influence", counted)
    return computed


def assert_as_without(model, batch, strategy="eager", stress=False):
    plain = tiny_model("pme", smearing=model.smearing, mesh_spacing=model.mesh_spacing)
    found = (everything(prepare(one, strategy, stress=stress), batch) for one in (model, plain))
    assert_same_outputs(*found)


def test_an_equal_cell_is_computed_once(kernels):
    model = tiny_model("pme", cache=True)
    for seed in range(3):
        atoms = crystal()
        atoms.rattle(0.05, seed)
        assert_as_without(model, batch_for(model, atoms))
    assert len(kernels) == 1


def test_whatever_changes_the_kernel_is_noticed(kernels):
    model = tiny_model("pme", cache=True)
    assert_as_without(model, batch_for(model, other_crystal()))
    assert_as_without(model, batch := batch_for(model, crystal()))
    batch.cell.mul_(1 + 1e-7)
    assert_as_without(model, batch)
    model.smearing = 0.9
    assert_as_without(model, batch)
    model.mesh_spacing = 0.3
    assert_as_without(model, batch)
    assert len(kernels) == 5


@pytest.mark.parametrize("strategy", ["eager", "functional"])
def test_a_full_cache_leaves_the_stress_right(strategy):
    model = tiny_model("pme", cache=True)
    batch = batch_for(model, crystal())
    for stress in (False, True, True, False):
        assert_as_without(model, batch, strategy, stress)


def test_a_trace_does_not_freeze_the_kernel():
    model = tiny_model("pme", cache=True)
    batch = batch_for(model, crystal())
    strained = batch.moved(batch.positions, batch.cell * 0.999)
    with torch.no_grad():
        traced = prepare(model, "traced")
        prepare(model, "eager")(batch)
        traced(batch)
        assert_same_outputs(traced(strained), prepare(tiny_model("pme"), "eager")(strained))


def test_the_audit_finds_nothing():
    assert check(tiny_model("pme", cache=True)).ok
