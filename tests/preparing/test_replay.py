import imitated_graphs
import pytest
import torch
from model_outputs import assert_same_outputs, batch_for, everything
from pair_network import PairNetwork, assert_as_eager
from tiny_models import FAMILIES, tiny_model
from tiny_structures import crystal, molecule, other_crystal

from forcebench import prepare
from forcebench.errors import Unsupported


def both(model, strategy="custom_op"):
    return prepare(model, strategy, stress=True, cuda_graphs=True), prepare(
        model, "eager", stress=True
    )


def test_a_cpu_batch_is_refused():
    model = tiny_model("schnet")
    with pytest.raises(Unsupported, match="need a CUDA device"):
        both(model)[0](batch_for(model, crystal()))


@pytest.mark.parametrize("strategy", ["eager", "custom_op"])
def test_imitated_replays_follow_the_model_and_leave_none_where_eager_does(monkeypatch, strategy):
    imitated_graphs.imitate(monkeypatch)
    fast = prepare(model := PairNetwork(), strategy, cuda_graphs=True)
    batch = batch_for(model, crystal())
    for scale, output in ((1.0, "forces"), (1.0, "energy"), (2.0, "forces"), (1.0, "forces")):
        model.scale = scale
        model.net[0].weight.data.mul_(1.1)
        assert_as_eager(fast, model, batch := batch.moved(batch.positions * 1.01), output)


@pytest.mark.cuda
@pytest.mark.parametrize("strategy", ["eager", "functional", "custom_op"])
@pytest.mark.parametrize("name", FAMILIES)
def test_replays_follow_positions_weights_and_shapes(name, strategy):
    model = tiny_model(name).cuda()
    replayed, eager = both(model, strategy)
    for atoms in (crystal(), crystal(), [molecule(), other_crystal()], crystal()):
        batch = batch_for(model, atoms).to("cuda")
        batch = batch.moved(batch.positions + 0.01 * torch.randn_like(batch.positions))
        assert_same_outputs(everything(replayed, batch), everything(eager, batch))
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.mul_(1.01)
            assert_same_outputs(replayed(batch), eager(batch))


@pytest.mark.cuda
def test_two_calls_and_two_backward_passes_give_the_right_sum():
    model = tiny_model("schnet").cuda()
    batch = batch_for(model, crystal()).to("cuda")
    other = batch.moved(batch.positions * 1.02)
    found = []
    for fast in both(model):
        model.zero_grad()
        loss = sum(
            fast(each)["forces"].square().sum() + fast(each)["energy"].sum()
            for each in (batch, other)
        )
        loss.backward(retain_graph=True)
        loss.backward()
        found.append({name: weight.grad for name, weight in model.named_parameters()})
    assert_same_outputs(*found)
