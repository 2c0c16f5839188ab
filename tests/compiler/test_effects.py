"""Models that write while they run, and the user's model while we trace it."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from model_outputs import assert_same_outputs, batch_for
from pair_network import PairNetwork, assert_as_eager, results
from tiny_structures import crystal, molecule
from torch import nn
from torch.nn.utils import prune

from forcebench import prepare
from forcebench.errors import Unsupported, WrongDerivative

pytestmark = pytest.mark.usefixtures("without_inductor")


class Counting(PairNetwork):
    calls = 0

    def pair(self, distances, batch):
        self.calls += 1
        return self.net(distances) * min(self.calls, 50)


class Averaging(PairNetwork):
    mean = None

    def pair(self, distances, batch):
        now = distances.detach().mean()
        self.mean = now if self.mean is None else (self.mean + now) / 2
        return self.net(distances - self.mean)


def recording():
    model, seen = PairNetwork(), []
    model.net.register_forward_hook(lambda module, inputs, output: seen.append(output))
    return model


@pytest.mark.parametrize(
    ("make", "path"), [(Counting, "calls"), (Averaging, "mean"), (recording, "seen")]
)
def test_state_that_each_call_changes_is_refused_by_name(make, path):
    with pytest.raises(Unsupported, match=rf"changes \S*{path}"):
        prepare(model := make(), "compile")(batch_for(model, crystal()))


@pytest.mark.parametrize("strategy", ["compile", "custom_op"])
def test_a_model_sets_itself_up_on_its_first_batch(strategy):
    class Centred(PairNetwork):
        centre = None

        def pair(self, distances, batch):
            if self.centre is None:
                self.centre = distances.detach().mean()
            return self.net(distances - self.centre)

    fast, eager = prepare(Centred(), strategy), prepare(Centred(), "eager")
    for atoms in (crystal(), molecule(), crystal()):
        assert_same_outputs(*(results(way, batch_for(fast, atoms)) for way in (fast, eager)))
    assert fast.compilations == (strategy == "compile")


def test_sizes_that_each_call_notes_down_need_one_graph():
    class Noting(PairNetwork):
        def pair(self, distances, batch):
            self.sizes = [distances.shape[0]]
            return self.net(distances) / self.sizes[0]

    fast, eager = prepare(Noting(), "compile"), prepare(Noting(), "eager")
    for atoms in (crystal(), molecule(), crystal() * 2):
        assert_same_outputs(*(results(way, batch_for(fast, atoms)) for way in (fast, eager)))
        assert fast.compilations == 1


@pytest.mark.parametrize("strategy", ["compile", "custom_op"])
def test_a_hook_may_pass_a_tensor_to_its_own_model(strategy):
    class Tapped(PairNetwork):
        def __init__(self):
            super().__init__()
            self.net[1].register_forward_hook(self.keep)

        def keep(self, module, inputs, output):
            self.hidden = output

        def pair(self, distances, batch):
            return self.net(distances) * self.hidden[:, :1]

    fast = prepare(model := Tapped(), strategy)
    for atoms in (crystal(), molecule()):
        assert_as_eager(fast, model, batch_for(model, atoms))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "wrap", [nn.utils.weight_norm, lambda layer: prune.l1_unstructured(layer, "weight", 1)]
)
def test_weights_that_a_hook_derives_train(wrap):
    model = PairNetwork()
    wrap(model.net[2])
    fast, optimiser = prepare(model, "compile"), torch.optim.SGD(model.parameters(), 1e-4)
    for _ in range(2):
        assert_as_eager(fast, model)
        fast(batch_for(model, crystal()))["forces"].square().sum().backward()
        optimiser.step()
    assert fast.compilations == 1


@pytest.mark.parametrize("lookup", [dict.__getitem__, lambda gains, key: gains.get(key, 1.0)])
def test_a_hook_that_would_not_know_the_view_is_refused(lookup):
    gains = {(model := PairNetwork()).net: 2.0}
    model.net.register_forward_hook(lambda module, _, output: lookup(gains, module) * output)
    with pytest.raises(Unsupported, match="by identity"):
        prepare(model, "compile")(batch_for(model, crystal()))


def test_a_weight_that_escapes_the_view_is_refused():
    class Times(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, factor):
            return x * factor

    model = PairNetwork()
    model.net.register_forward_hook(lambda *x: Times.apply(x[2], model.shift))
    with pytest.raises(Unsupported, match="hands shift to a custom function"):
        prepare(model, "compile")(batch_for(model, crystal()))


def test_the_model_keeps_its_weights_and_its_plain_form_while_it_is_traced(monkeypatch):
    model, seen, linear = PairNetwork(), [], nn.functional.linear
    weight = model.net[0].weight

    def watched(*arguments):
        seen.append(model.net[0].weight is weight and not model.net[1].use_native)
        return linear(*arguments)

    monkeypatch.setattr(nn.functional, "linear", watched)
    prepare(model, "custom_op_compile")(batch_for(model, crystal()))
    assert len(seen) > 6 and all(seen)


def test_two_threads_may_make_the_first_call():
    fast = prepare(model := PairNetwork(), "compile")
    weights, batch = list(model.parameters()), batch_for(model, crystal())
    with ThreadPoolExecutor(2) as pool:
        for found in list(pool.map(results, [fast] * 2, [batch] * 2)):
            assert_same_outputs(found, results(prepare(model, "eager"), batch))
    assert all(x is y for x, y in zip(weights, model.parameters(), strict=True))
    assert fast.compilations == 1


@pytest.mark.parametrize("spoil", [torch.nan, 1e3], ids=["NaN", "no forces"])
def test_a_batch_that_can_tell_nothing_proves_nothing(spoil):
    class OtherInATrace(PairNetwork):
        def pair(self, distances, batch):
            return self.net(distances) * (1 if type(distances) is torch.Tensor else 2)

    fast = prepare(model := OtherInATrace(), "compile")
    batch = batch_for(model, molecule())
    blind = batch.on_fixed_list().moved(batch.positions * spoil)
    torch.testing.assert_close(fast(blind), prepare(model, "eager")(blind), equal_nan=True)
    with pytest.raises(WrongDerivative):
        fast(batch)
