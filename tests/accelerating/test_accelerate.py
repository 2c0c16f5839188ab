"""The mechanism, on a toy package. `test_packages.py` has the real ones."""

import copy
import pickle

import pytest
import torch
from ase.build import molecule
from torch import nn
from toy_package import PACKAGE, Toy, ToyAdapter

from forcebench import accelerate
from forcebench._torch.views import functional_view
from forcebench.compiler.graph import CompiledGraph
from forcebench.errors import InputError, Unsupported
from forcebench.integrations import PACKAGES
from forcebench.integrations.common.tally import TALLIES
from forcebench.kernels import cpu
from forcebench.strategies import auto
from forcebench.tables import adaptive

ETHANOL = molecule("CH3CH2OH")
NUMBERS, POSITIONS = torch.tensor(ETHANOL.numbers), torch.tensor(ETHANOL.positions)


@pytest.fixture(autouse=True)
def known(monkeypatch):
    monkeypatch.setitem(PACKAGES, "toy", PACKAGE)


@pytest.fixture
def on_kernels(monkeypatch):
    """Whether a call ran any kernel."""
    launches, launch = [], cpu.launch
    monkeypatch.setattr(cpu, "launch", lambda *given: launches.append(launch(*given)))

    def ran(model, positions=POSITIONS, **options):
        launches.clear()
        model(NUMBERS, positions, **options)
        return bool(launches)

    return ran


def trained(model, positions=POSITIONS):
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        optimiser.zero_grad()
        outputs = model(NUMBERS, positions)
        (outputs["forces"].square().sum() + 0.01 * outputs["energy"].sum()).backward()
        optimiser.step()
    return model.state_dict()


def test_it_is_the_same_object_and_trains_to_the_same_weights(on_kernels, capsys):
    model, plain = Toy(), Toy()
    weights = list(model.parameters())
    assert accelerate(model) is model and type(model) is Toy
    torch.testing.assert_close(trained(model), trained(plain), rtol=1e-10, atol=1e-12)
    assert not torch.equal(weights[0], next(Toy().parameters()))
    assert on_kernels(model) and not on_kernels(plain)
    (line,) = capsys.readouterr().err.splitlines()
    assert "replaced the forward of Toy with our SchNet (tabulated where" in line


def test_the_check_leaves_no_trace():
    model = accelerate(Toy().requires_grad_(False).eval())
    before = torch.get_rng_state()
    assert not model(NUMBERS, POSITIONS)["forces"].requires_grad
    assert torch.equal(torch.get_rng_state(), before) and not model.training
    assert not any(x.requires_grad or x.grad is not None for x in model.parameters())
    torch.testing.assert_close(model.state_dict(), Toy().state_dict(), rtol=0, atol=0)


def test_pickles_and_copies_are_the_plain_model(on_kernels):
    model = accelerate(Toy())
    assert on_kernels(model)
    assert b"forcebench" not in pickle.dumps(model)
    assert not on_kernels(copy.deepcopy(model)) and not on_kernels(functional_view(model, {}))


def test_a_model_inside_a_wrapper_is_found(on_kernels):
    assert on_kernels(accelerate(nn.ModuleDict({"inner": Toy()}))["inner"])


class _SteeperInTraining(torch.autograd.Function):
    """The identity, but for its second derivative."""

    @staticmethod
    def forward(ctx, energy):
        ctx.save_for_backward(energy)
        return energy.clone()

    @staticmethod
    def backward(ctx, seed):
        (energy,) = ctx.saved_tensors
        return seed * (1 + 1e-3 * (energy - energy.detach()))


@pytest.mark.parametrize(
    ("fault", "quantity"),
    [(lambda energy: energy * (1 + 1e-8), "energy"), (_SteeperInTraining.apply, "forces_loss")],
)
def test_a_model_that_differs_from_ours_runs_as_before(on_kernels, capsys, fault, quantity):
    model = accelerate(Toy().requires_grad_(False).eval())
    model.fault = fault
    found = model(NUMBERS, POSITIONS)
    torch.testing.assert_close(found, model.forward(NUMBERS, POSITIONS), rtol=0, atol=0)
    assert not on_kernels(model)
    (line,) = capsys.readouterr().err.splitlines()
    assert "Toy runs as before: our results differ" in line and f"in {quantity}" in line


def test_a_batch_that_shows_nothing_leaves_the_check_to_the_next(on_kernels, capsys):
    model = accelerate(Toy())
    model(NUMBERS, 100 * POSITIONS)
    assert "runs as before until a batch can check it" in capsys.readouterr().err
    assert on_kernels(model)
    assert "replaced" in capsys.readouterr().err


def test_a_call_that_we_do_not_cover_runs_as_before_with_one_reason(on_kernels, capsys):
    model = accelerate(Toy())
    assert [on_kernels(model, doubled=x) for x in (True, False, True)] == [False, True, False]
    assert capsys.readouterr().err.count("only the package's own code takes doubled") == 1


def test_a_hook_is_still_called(on_kernels, capsys):
    model = accelerate(Toy())
    assert on_kernels(model)
    seen = []
    with model.register_forward_hook(lambda *given: seen.append(given)):
        assert not on_kernels(model) and len(seen) == 1
    assert "it has hooks" in capsys.readouterr().err
    assert on_kernels(model)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda model: model.eval().requires_grad_(False), None),
        (lambda model: next(model.parameters()).data.mul_(2), None),
        (lambda model: model.std.data.mul_(2), "replaced"),
        (lambda model: setattr(model, "fault", torch.sin), "our results differ"),
        (lambda model: setattr(model, "activation", "ssp"), "'ssp', which is not implemented"),
    ],
)
def test_a_change_after_the_check_is_followed(change, said, capsys):
    model = accelerate(Toy())
    model(NUMBERS, POSITIONS)
    change(model)
    torch.testing.assert_close(model(NUMBERS, POSITIONS), model.forward(NUMBERS, POSITIONS))
    _, *later = capsys.readouterr().err.splitlines()
    assert [said in line for line in later] == [True] * bool(said)


@pytest.mark.slow
def test_another_dtype_is_proved_again(on_kernels, capsys):
    model = accelerate(Toy())
    assert on_kernels(model) and on_kernels(model.float(), POSITIONS.float())
    assert capsys.readouterr().err.count("replaced") == 2


def test_tensors_that_were_swapped_for_others_are_followed():
    model, other = accelerate(Toy()), Toy()
    model(NUMBERS, POSITIONS)
    model.load_state_dict(trained(other), assign=True)
    torch.testing.assert_close(model(NUMBERS, POSITIONS), other(NUMBERS, POSITIONS))


@pytest.mark.parametrize("strategy", ["custom_op", "tabulated"])
def test_the_energy_has_its_gradients_in_eval_mode(strategy, on_kernels):
    model = accelerate(Toy().float().eval(), strategy)
    assert on_kernels(model, POSITIONS.float())
    model(NUMBERS, POSITIONS.float())["energy"].backward()
    (plain := Toy().float())(NUMBERS, POSITIONS.float())["energy"].backward()
    torch.testing.assert_close(*([x.grad for x in each.parameters()] for each in (model, plain)))


def test_a_buffer_that_needs_a_gradient_gets_the_package(on_kernels):
    model = accelerate(Toy())
    assert on_kernels(model)
    model.std.requires_grad_()
    assert not on_kernels(model)


def test_a_model_whose_code_is_unknown_runs_as_before(on_kernels, monkeypatch, capsys):
    monkeypatch.delattr(ToyAdapter, "require_known")
    assert not on_kernels(accelerate(Toy()))
    assert "toy_package.Toy is not a class that forcebench knows" in capsys.readouterr().err


def test_another_model_is_left_alone_and_bad_arguments_are_named(capsys):
    assert accelerate(model := nn.Linear(1, 1)) is model
    assert "Linear runs as before: it is no model of deepmd-kit" in capsys.readouterr().err
    with pytest.raises(InputError, match="not str"):
        accelerate("mine.model")
    with pytest.raises(InputError, match="unknown strategy 'fast'"):
        accelerate(Toy(), "fast")


@pytest.mark.slow
def test_a_compiled_strategy_trains_to_the_same_weights(capsys, monkeypatch):
    passes, run = [], CompiledGraph.run
    monkeypatch.setattr(CompiledGraph, "run", lambda *given: passes.append(given[1]) or run(*given))

    def outputs(adapter, native, batch, topology):
        return {"energy": native(batch), "twice": 2 * batch.positions}

    monkeypatch.setattr(ToyAdapter, "outputs", outputs)
    found = trained(model := accelerate(Toy(), "custom_op_compile"))
    assert passes[-2:] == ["forward", "backward"]
    monkeypatch.delattr("forcebench.accelerating.engine.with_state")  # no forward beside the graph
    assert torch.equal(model(NUMBERS, POSITIONS)["twice"], 2 * POSITIONS)
    torch.testing.assert_close(found, trained(Toy()), rtol=1e-10, atol=1e-12)
    assert "replaced the forward of Toy" in capsys.readouterr().err


def test_a_table_is_fitted_to_the_package_s_weights_in_every_step(monkeypatch, capsys):
    fits, fitted = [], adaptive.fitted
    monkeypatch.setattr(adaptive, "fitted", lambda *given: fits.append(1) or fitted(*given))
    found = trained(accelerate(Toy().float(), "tabulated"), POSITIONS.float())
    torch.testing.assert_close(found, trained(Toy()), check_dtype=False, rtol=1e-4, atol=1e-5)
    assert len(fits) == 1 + 3 and "our SchNet (tabulated)" in capsys.readouterr().err


def test_auto_reads_a_table_unless_the_forces_may_be_differentiated_in_the_positions(monkeypatch):
    monkeypatch.setattr(auto, "_EDGES_FOR_A_FIT", 0)
    model, positions = accelerate(Toy().float()), POSITIONS.float()
    model(NUMBERS, positions)
    fits, fitted = [], adaptive.fitted
    monkeypatch.setattr(adaptive, "fitted", lambda *given: fits.append(1) or fitted(*given))
    model(NUMBERS, positions.requires_grad_())  # as a package leaves its arguments
    assert len(fits) == 1
    model(NUMBERS, POSITIONS.float().requires_grad_())
    model.requires_grad_(False)(NUMBERS, POSITIONS.float())
    assert len(fits) == 1


def test_auto_keeps_the_kernels_where_the_table_fails_its_check(on_kernels, monkeypatch, capsys):
    def spoiled(*given, fitted=adaptive.fitted):
        pieces, tables, read = fitted(*given)
        return pieces, [1.01 * table for table in tables], read

    monkeypatch.setattr(adaptive, "fitted", spoiled)
    model, positions = accelerate(Toy().float().eval()), POSITIONS.float()
    assert on_kernels(model, positions)
    torch.testing.assert_close(model(NUMBERS, positions), model.forward(NUMBERS, positions))
    dropped, replaced = capsys.readouterr().err.splitlines()
    assert "auto does without tables" in dropped and "our SchNet (custom_op)" in replaced


def test_strict_stops_at_a_fallback_of_any_kind():
    model = accelerate(Toy(), strict=True)
    with pytest.raises(Unsupported, match="no batch could check it yet"):
        model(NUMBERS, 100 * POSITIONS)
    model(NUMBERS, POSITIONS)
    with pytest.raises(Unsupported, match="only the package's own code takes doubled"):
        model(NUMBERS, POSITIONS, doubled=True)
    model.activation = "ssp"
    with pytest.raises(Unsupported, match="'ssp', which is not implemented"):
        model(NUMBERS, POSITIONS)
    with pytest.raises(Unsupported, match="Linear would run as before"):
        accelerate(nn.Linear(1, 1), strict=True)


def test_every_call_is_counted_by_its_way():
    TALLIES.clear()
    model = accelerate(Toy().float().eval())
    for doubled in (False, True, False):
        model(NUMBERS, POSITIONS.float(), doubled)
    model(NUMBERS, POSITIONS.float().requires_grad_())
    model.train()(NUMBERS, POSITIONS.float())
    tally = TALLIES["Toy"]
    assert (tally.on_kernels, tally.on_tables, tally.as_before.total()) == (4, 3, 1)


def test_the_check_has_run_every_kernel_of_a_training_step(monkeypatch):
    programs, launch = set(), cpu.launch
    monkeypatch.setattr(cpu, "launch", lambda *given: (programs.add(given[0]), launch(*given)))
    outputs = accelerate(Toy())(NUMBERS, POSITIONS)
    checked = set(programs)
    outputs["forces"].square().sum().backward()
    assert programs == checked
