"""Drawn models, changes and calls: the accelerated model must give all that the plain one does."""

from importlib import import_module
from pathlib import Path

import pytest
from peer_environments import require

from forcebench.integrations import PACKAGES
from forcebench.integrations.e3nn import stand_ins
from forcebench.integrations.e3nn.replacement import Replacement

from .run import SUBJECTS, in_its_interpreter


@pytest.fixture
def run_seed(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    return lambda seed: import_module("sequences").run_seed(import_module("drawn_e3nn"), seed)


@pytest.mark.parametrize("seed", range(3))
def test_an_e3nn_model(seed, run_seed):
    compared, _ = run_seed(seed)
    assert compared


def test_it_finds_a_fault_that_the_first_call_does_not_show(run_seed, monkeypatch):
    right, late = stand_ins.ForGate.__call__, import_module("changes").late
    monkeypatch.setattr(stand_ins.ForGate, "__call__", lambda *given: late(right(*given)))
    with pytest.raises(AssertionError, match=r"errors of|none of our kernels"):
        run_seed(0)


def test_it_finds_a_model_that_runs_as_before(run_seed, monkeypatch):
    monkeypatch.setattr(Replacement, "__call__", lambda _, model, *a, **k: model.forward(*a, **k))
    with pytest.raises(AssertionError, match="none of our kernels ran"):
        run_seed(0)


@pytest.mark.peers
@pytest.mark.parametrize("package", SUBJECTS[1:])
def test_a_packages_model(package, tmp_path):
    require(PACKAGES[package].peer)
    assert in_its_interpreter(package, [f"--log={tmp_path / 'log'}", "0:6"]) == 0
    assert len((tmp_path / "log").read_text().splitlines()) == 6
