"""An accelerated model is compared with the package again and again, and the run never notices."""

import copy
import subprocess
import sys

import late_fault
import pytest
import torch
from e3nn_network import Network, cluster
from late_fault import step, wrong_outputs
from torch import nn
from torch.utils.checkpoint import checkpoint
from toy_package import PACKAGE, Toy, ToyAdapter

from forcebench import accelerate
from forcebench.accelerating import comparison
from forcebench.errors import WrongDerivative
from forcebench.integrations import PACKAGES
from forcebench.integrations.common import checked_call
from forcebench.integrations.e3nn import stand_ins

IN_DOUBT = (
    "That was at call 6, and they last agreed at call 3: the results since call 3 are in doubt"
)


@pytest.fixture(autouse=True)
def often(monkeypatch):
    monkeypatch.setitem(PACKAGES, "toy", PACKAGE)
    monkeypatch.setattr(checked_call, "SHORTEST_GAP", late_fault.SHORTEST_GAP)


@pytest.fixture
def probes(monkeypatch):
    """The first probe of each check."""
    seen, verify = [], comparison.verify

    def watched(*given, **options):
        if not (seen and seen[-1] is given[3][0].arguments):  # the table's turn in the same check
            seen.append(given[3][0].arguments)
        return verify(*given, **options)

    monkeypatch.setattr(comparison, "verify", watched)
    return seen


def after_three_calls(**options):
    model = accelerate(Toy(), **options)
    last = model.output_model.output_network.layers.get_submodule("2")
    last.bias = nn.Parameter(last.bias)  # the forces do not depend on it
    for _ in range(3):
        step(model)
    return model


def test_the_gaps_double_up_to_the_longest(probes, monkeypatch, capsys):
    monkeypatch.setattr(checked_call, "LONGEST_GAP", 7)
    model, checked = accelerate(Toy()), []
    for call in range(1, 28):
        step(model, "H2O")
        checked += [call] * (len(probes) - len(checked))
    assert checked == [1, 3, 6, 12, 19, 26]
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_launch_sets_the_allocator_also_if_the_first_call_is_not_ours(monkeypatch):
    done, model = [], accelerate(Toy())
    monkeypatch.setattr(checked_call, "AFTER_A_CHECK", [lambda: done.append(True)])
    model(torch.tensor([8, 1]), 100 * torch.eye(3).double()[:2])
    assert not done
    step(model), step(model)
    assert len(done) == 1


def zero_for_none(adapter, native, batch, topology):
    """The last bias gets a gradient from the forces, which is zero."""
    idle = sum(x.sum() for x in native.parameters()) * batch.positions.sum()
    return {"energy": native(batch) + 0 * idle}


@pytest.mark.parametrize(
    ("fault", "said", "training"),
    [
        (wrong_outputs, "in energy", True),
        (wrong_outputs, "in energy", False),
        (zero_for_none, "layers.2.bias: the reference has None", True),
    ],
)
def test_a_late_fault_ends_the_replacement(fault, said, training, monkeypatch, capsys):
    model = after_three_calls().train(training)
    monkeypatch.setattr(ToyAdapter, "outputs", fault)
    arguments = torch.tensor([8, 1]), torch.eye(3).double()[:2]
    for _ in range(3):
        found = model(*arguments)
    torch.testing.assert_close(found, model.forward(*arguments), rtol=0, atol=0)
    _, line = capsys.readouterr().err.splitlines()
    assert "Toy runs as before" in line and said in line and IN_DOUBT in line


def test_a_strict_model_raises_at_every_call_from_then_on(monkeypatch):
    model = after_three_calls(strict=True)
    monkeypatch.setattr(ToyAdapter, "outputs", wrong_outputs)
    step(model), step(model)
    for _ in range(2):
        with pytest.raises(WrongDerivative, match=IN_DOUBT):
            step(model)
    with pytest.raises(WrongDerivative, match="first call"):
        step(accelerate(Toy(), strict=True))


def test_a_batch_that_can_tell_nothing_leaves_the_check_to_the_next(monkeypatch, capsys):
    model = after_three_calls()
    monkeypatch.setattr(ToyAdapter, "outputs", wrong_outputs)
    for _ in range(3):
        model(torch.tensor([8, 1]), 100 * torch.eye(3).double()[:2])
    step(model)
    assert "at call 7, and they last agreed at call 3" in capsys.readouterr().err


def test_a_late_fault_in_one_module_is_found_on_a_cut(probes, monkeypatch, capsys):
    model, right = accelerate(Network()), stand_ins.ForGate.__call__

    def with_wrong_gradient(*given):
        return (result := right(*given)) + 1e-3 * (result - result.detach())

    for call in range(1, 7):
        if call == 4:
            monkeypatch.setattr(stand_ins.ForGate, "__call__", with_wrong_gradient)
        forces = model(cluster(20 + call))["forces"]
    torch.testing.assert_close(forces, copy.deepcopy(model)(cluster(26))["forces"])
    assert [args[0]["edges"].shape[1] for args, _ in probes] == [384] * 3
    assert IN_DOUBT in capsys.readouterr().err


class Noisy(Network):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(2, affine=False).double()

    def basis(self, lengths):
        return nn.functional.dropout(self.norm(super().basis(lengths)), 0.2)


def test_the_run_is_that_of_the_plain_model_even_inside_a_checkpoint(probes, capsys):
    def trained(model):
        torch.manual_seed(1)
        hooked = []
        model.mix.weight.register_hook(hooked.append)
        for _ in range(3):
            checkpoint(lambda: model(cluster())["energy"], use_reentrant=False).backward()
        gradients = {name: x.grad for name, x in model.named_parameters()}
        return hooked, gradients, model.state_dict(), torch.get_rng_state()

    kind = type("EnergyAlone", (Noisy,), {"forward": lambda self, x: {"energy": self.energy(x)}})
    torch.testing.assert_close(trained(accelerate(kind())), trained(kind()))
    (line,) = capsys.readouterr().err.splitlines()
    assert len(probes) == 2 and "replaced modules" in line


def test_cutting_a_probe_inside_a_checkpoint_saves_nothing_there(probes, monkeypatch):
    def cut(adapter, model, call):
        return [{**call, "positions": call["positions"][torch.arange(2)]}]

    monkeypatch.setattr(ToyAdapter, "probes", cut)
    numbers, positions = torch.tensor([8, 1]), torch.eye(3).double()[:2].requires_grad_()
    model = accelerate(Toy())
    for _ in range(3):
        checkpoint(model, numbers, positions, use_reentrant=False)[
            "forces"
        ].square().sum().backward()
    assert len(probes) == 2


def test_one_of_two_ranks_reports_its_fault_and_a_strict_run_stops_both(tmp_path):
    ranks = [
        subprocess.Popen(
            [sys.executable, late_fault.__file__, str(rank), tmp_path],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in (0, 1)
    ]
    try:
        (steps, sound), (same_steps, faulty) = (rank.communicate(timeout=300) for rank in ranks)
    finally:
        for rank in ranks:
            rank.kill()
    assert "differ" not in sound and "Toy runs as before" in faulty, faulty
    assert "WrongDerivative: Toy" in faulty and faulty.count(IN_DOUBT) == 3
    assert steps == same_steps and "False 8\n" in steps and steps.endswith("True 5\n")
    assert [rank.returncode for rank in ranks] == [1, 1]
    weights = (torch.load(tmp_path / f"False{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(*weights, rtol=0, atol=0)
