"""`prepare` with the strategies that compile nothing."""

import copy

import pytest
import torch
from model_outputs import ROUNDING, assert_same_outputs, batch_for, random_like, relative_error
from tiny_models import FAMILIES, tiny_model
from tiny_structures import crystal, molecule
from torch import nn

from forcebench import Batch, prepare
from forcebench.errors import InputError, Unsupported

both_strategies = pytest.mark.parametrize("strategy", ["eager", "functional"])


class Springs(nn.Module):
    """Energy k r^2 / 2 for each pair, so that every derivative is known in closed form."""

    cutoff = 3.0

    def __init__(self):
        super().__init__()
        self.stiffness = nn.Parameter(torch.tensor(1.5, dtype=torch.float64))

    def forward(self, batch):
        energies = self.stiffness * batch.vectors().square().sum(1) / 4
        structure = batch.structure[batch.edges[0]]
        return energies.new_zeros(len(batch.cell)).index_add(0, structure, energies)


class OwnForces(Springs):
    def forward(self, batch):
        energy = super().forward(batch)
        (gradient,) = torch.autograd.grad(energy.sum(), batch.positions, create_graph=True)
        return {"energy": energy, "forces": -gradient}


class OneTotal(Springs):
    def forward(self, batch):
        return super().forward(batch).sum()


@pytest.fixture
def model():
    return tiny_model("schnet")


@pytest.fixture
def batch(model):
    return batch_for(model, [crystal(), molecule()])


@both_strategies
def test_signs_and_shapes_on_springs(strategy, batch):
    model, vectors, receiver = Springs(), batch.vectors(), batch.edges[0]
    outputs = prepare(model, strategy, stress=True)(batch)
    periodic = vectors[batch.structure[receiver] == 0]
    tension = 1.5 * periodic.T @ periodic / (2 * crystal().get_volume())
    pulls = torch.zeros_like(batch.positions).index_add(0, receiver, 1.5 * vectors)
    stress = torch.stack([tension, torch.zeros_like(tension)])
    assert_same_outputs(outputs, {"energy": model(batch), "forces": pulls, "stress": stress})

    outputs["forces"].square().sum().backward()
    assert relative_error(model.stiffness.grad, 2 * pulls.square().sum() / 1.5) < ROUNDING


@both_strategies
def test_stress_comes_only_when_asked_for(strategy, model, batch):
    assert set(prepare(model, strategy)(batch)) == {"energy", "forces"}


@pytest.mark.parametrize("name", FAMILIES)
def test_functional_equals_eager_through_second_order(name, batch):
    model = tiny_model(name)

    def derivatives(strategy):
        positions = batch.positions.clone().requires_grad_()
        outputs = prepare(model, strategy, stress=True)(batch.moved(positions))
        loss = sum((outputs[key] * random_like(outputs[key])).sum() for key in ("forces", "stress"))
        variables = [positions, *model.parameters()]
        hessian, *gradients = torch.autograd.grad(loss, variables, materialize_grads=True)
        flat = torch.cat([gradient.flatten() for gradient in gradients])
        return outputs | {"positions": hessian, "parameters": flat}

    assert_same_outputs(derivatives("functional"), derivatives("eager"))


@both_strategies
def test_an_optimiser_on_the_prepared_module_trains_the_model(strategy, model, batch):
    prepared = prepare(model, strategy)
    shared = {name: id(parameter) for name, parameter in prepared.named_parameters()}
    assert shared == {name: id(parameter) for name, parameter in model.named_parameters()}

    optimiser = torch.optim.SGD(prepared.parameters(), lr=1e-3)
    before = prepared(batch)["forces"].square().sum()
    before.backward()
    optimiser.step()
    assert prepare(model, "eager")(batch)["forces"].square().sum() < before


@both_strategies
@pytest.mark.parametrize("name", ["schnet", "pme"])
@pytest.mark.parametrize("assign", [False, True])
def test_the_state_dict_is_the_models(strategy, name, assign, batch):
    model, other = tiny_model(name), tiny_model(name)
    with torch.no_grad():
        for parameter in other.parameters():
            parameter *= 1.2
    prepared = prepare(model, strategy)
    torch.testing.assert_close(prepared.state_dict(), model.state_dict(), rtol=0, atol=0)
    prepared.load_state_dict(other.state_dict(), assign=assign)
    assert torch.equal(model(batch), other(batch))
    assert_same_outputs(prepared(batch), prepare(other, "eager")(batch))


@both_strategies
def test_mode_dtype_and_cutoff_are_the_models(strategy, model, batch):
    prepared = prepare(model.eval(), strategy)
    assert (prepared.training, prepared.cutoff, prepared.compilations) == (False, 3.0, 0)
    assert prepared.train() is prepared
    assert prepared.training and all(module.training for module in model.modules())
    prepared.float()
    assert model(batch.to(torch.float32)).dtype == torch.float32


@both_strategies
def test_a_deep_copy_has_its_own_weights(strategy, batch):
    prepared = prepare(Springs(), strategy)
    copied = copy.deepcopy(prepared)
    copied.load_state_dict({"stiffness": torch.tensor(3.0)})
    assert relative_error(copied(batch)["forces"], 2 * prepared(batch)["forces"]) < ROUNDING


@both_strategies
def test_no_grad_gives_the_same_values_and_no_graph(strategy, model, batch):
    prepared = prepare(model, strategy, stress=True)
    with torch.no_grad():
        plain = prepared(batch)
    tracked = prepared(batch)
    assert_same_outputs(plain, tracked)
    assert not any(value.requires_grad for value in plain.values())
    assert all(value.requires_grad for value in tracked.values())
    assert not batch.positions.requires_grad
    assert all(parameter.grad is None for parameter in model.parameters())


@both_strategies
def test_a_frozen_model_still_gives_forces(strategy, model, batch):
    expected = prepare(model, "eager")(batch)
    assert_same_outputs(prepare(model.requires_grad_(False), strategy)(batch), expected)


def test_eager_takes_a_model_that_differentiates_itself(batch):
    assert_same_outputs(prepare(OwnForces(), "eager")(batch), prepare(Springs(), "eager")(batch))
    with pytest.raises(Unsupported, match="no stress"):
        prepare(OwnForces(), "eager", stress=True)(batch)
    with pytest.raises(Unsupported, match="energies only"):
        prepare(OwnForces(), "functional")(batch)


@both_strategies
def test_a_wrong_energy_shape_is_named(strategy, batch):
    with pytest.raises(InputError, match=r"one energy per structure, shape \(2,\).*shape \(\)"):
        prepare(OneTotal(), strategy)(batch)


@both_strategies
def test_a_list_shorter_than_the_cutoff_is_refused(strategy, model):
    with pytest.raises(InputError, match=r"2\.5 Å.*3\.0 Å"):
        prepare(model, strategy)(Batch.from_atoms(crystal(), 2.5, dtype=torch.float64))


@both_strategies
def test_a_batch_of_another_dtype_is_refused(strategy, model, batch):
    with pytest.raises(InputError, match=r"batch is torch\.float32.*model is torch\.float64"):
        prepare(model, strategy)(batch.to(torch.float32))


@both_strategies
def test_inference_mode_is_refused(strategy, model, batch):
    with torch.inference_mode(), pytest.raises(InputError, match="no_grad"):
        prepare(model, strategy)(batch)


def test_bad_arguments_are_named(model):
    with pytest.raises(InputError, match=r"'eagre'.*eager, .*functional"):
        prepare(model, "eagre")
    with pytest.raises(InputError, match=r"torch\.nn\.Module, not function"):
        prepare(lambda batch: batch.positions.sum(), "eager")


def test_a_batch_indexed_for_a_prepared_module_keeps_its_topology():
    class Counted(Springs):
        calls = 0

        def topology(self, batch):
            self.calls += 1
            return {}

    model = Counted()
    fast = prepare(model, "eager")
    batch = Batch.from_atoms(molecule(), model.cutoff, torch.float64).indexed(fast)
    fast(batch.moved(batch.positions + 0.01))
    fast(batch)
    assert model.calls == 1
