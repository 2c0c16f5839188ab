import pickle

import pytest
import torch
from tiny_models import tiny_model
from tiny_structures import crystal
from toy_potential import Toy

from forcebench import Batch, Calculator, hessian, prepare
from forcebench.errors import Unsupported
from forcebench.strategies.auto import Work, ranked
from forcebench.strategies.compile import Compile

SINGLE, DOUBLE = torch.empty(0), torch.empty(0, dtype=torch.float64)


@pytest.mark.parametrize(
    ("work", "kernels", "expected"),
    [
        (Work(SINGLE, 10), True, "tabulated"),
        (Work(SINGLE, 10_000, refits=True), True, "tabulated"),
        (Work(SINGLE, 10, refits=True), True, "custom_op"),
        (Work(SINGLE, 10_000, higher=True), True, "custom_op"),
        (Work(DOUBLE, 10_000), True, "tabulated"),
        (Work(SINGLE.half(), 10_000), True, "compile"),
        (Work(SINGLE, 10_000), False, "compile"),
        (Work(SINGLE, 10_000, higher=True), False, "eager"),
    ],
)
def test_the_rules(work, kernels, expected):
    assert ranked(work, kernels, has_tables=kernels)[0] == expected


def test_a_gpu_gets_the_exact_kernels():
    class OnGpu:
        device, dtype, is_cuda = torch.device("cuda"), torch.float32, True

    assert ranked(Work(OnGpu, 10_000), True, True)[0] == "custom_op"


def test_forces_come_from_a_table_and_the_hessian_does_not(capsys):
    model, atoms = tiny_model("schnet").float().eval(), crystal()
    for calculator in (Calculator(model), pickle.loads(pickle.dumps(Calculator(model)))):
        found = calculator.get_forces(atoms)
        assert (found == Calculator(model, "tabulated").get_forces(atoms)).all()
        assert capsys.readouterr().err == "forcebench: auto runs SchNet as tabulated\n"
    assert torch.equal(hessian(model, atoms), hessian(model, atoms, "custom_op"))
    assert "by custom_op" in capsys.readouterr().err

    batch, fast = (
        Batch.from_atoms(atoms, model.cutoff),
        prepare(model.requires_grad_(False), "auto"),
    )
    fast(batch.moved(batch.positions.requires_grad_()))
    assert fast._strategy.metrics() == {"chose_custom_op": 1}


def test_a_model_that_declares_nothing_has_a_hessian():
    model = Toy().double()
    assert torch.equal(hessian(model, crystal()), hessian(model, crystal(), "eager"))


def test_a_strategy_that_refuses_the_model_is_passed_over(monkeypatch, capsys):
    tries = []

    def refuse(self, batch):
        tries.append(batch)
        raise Unsupported("it branches on a value")

    monkeypatch.setattr(Compile, "__call__", refuse)
    fast = prepare(model := Toy(), "auto")
    batch = Batch.from_atoms(crystal(), model.cutoff)
    for _ in range(2):
        torch.testing.assert_close(fast(batch), prepare(model, "eager")(batch), rtol=0, atol=0)
    assert len(tries) == 1
    assert "without compile for Toy: it branches on a value" in capsys.readouterr().err
