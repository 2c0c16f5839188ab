"""Single e3nn modules replaced in a model that we do not know."""

import copy

import pytest
import torch
from e3nn_network import Network, cluster, o3
from torch import nn

from forcebench import accelerate
from forcebench.integrations import PACKAGES, Package
from forcebench.integrations.e3nn import forms, radial_table, stand_ins
from forcebench.models.equivariant import Convolution
from forcebench.strategies import auto


def results(model, atoms=6):
    dtype = model.mix.weight.dtype
    found = model(cluster(atoms, dtype))
    assert all(type(x) is torch.Tensor for x in found.values())
    loss = found["forces"].square().sum() + found["energy"]
    weights = {name: x for name, x in model.named_parameters() if x.numel()}
    gradients = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
    return found | dict(zip(weights, gradients, strict=True))


def assert_as_plain(model, atoms=6):
    with torch.jit.optimized_execution(False):
        found, expected = results(model, atoms), results(copy.deepcopy(model), atoms)
    torch.testing.assert_close(found, expected, rtol=1e-10, atol=1e-11)


@pytest.fixture
def rows(monkeypatch):
    """Of each convolution's result: the atoms if the sum was fused, and else the edges."""
    seen, on_blocks = [], Convolution.on_blocks
    monkeypatch.setattr(
        Convolution, "on_blocks", lambda *given: seen.append(given[-1]) or on_blocks(*given)
    )
    return seen


def varied(**methods):
    return type("Varied", (Network,), methods)()


def test_it_gives_the_same_results_on_batches_of_any_size(rows, capsys, monkeypatch):
    monkeypatch.setattr(forms, "_MANY_MULTIPLIES", 1)
    model = accelerate(Network())
    for atoms in (21, 6, 2):  # the first has more edges than the proof takes
        assert_as_plain(model, atoms)
    assert rows == [21, 21, 6, 2]
    (line,) = capsys.readouterr().err.splitlines()
    kinds = "harmonics ×1, convolution ×1, gate ×1, linear map ×2, radial network ×1, self-conn"
    assert "replaced modules of Network" in line and kinds in line


def by_scatter(name, **options):
    def total(self, messages, receivers, atoms):
        zeros = torch.zeros([atoms, 12], dtype=messages.dtype)
        index = receivers[:, None].expand_as(messages)
        return getattr(zeros, name)(0, index, messages, **options)

    return total


@pytest.mark.parametrize(
    "methods",
    [
        {"gather": lambda self, x, senders: x.index_select(0, senders)},
        {"gather": lambda self, x, senders: x[senders - len(x), :]},
        {"sum": by_scatter("scatter_add_")},
        {"sum": by_scatter("scatter_reduce", reduce="sum")},
        {"sum": lambda self, m, to, n: torch.index_add(torch.ones(n, 12).double(), 0, to, m)},
        {"sum": lambda self, m, to, n: Network.sum(self, m * to[:, None].double(), to, n)},
    ],
)
def test_the_usual_spellings_are_fused(methods, rows):
    assert_as_plain(accelerate(varied(**methods)))
    assert rows == [6, 6]


@torch.jit.script
def scripted_sum(messages, receivers, atoms: int):
    return messages.new_zeros(atoms, messages.shape[1]).index_add(0, receivers, messages.sin())


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, cotangent):
        return 2 * cotangent


@pytest.mark.parametrize(
    "total",
    [
        by_scatter("scatter_reduce", reduce="mean"),
        lambda self, m, to, n: m.new_zeros(n, 12).index_add_(0, to, m, alpha=2),
        lambda self, m, to, n: Network.sum(self, m.mul_(3), to, n),
        lambda self, m, to, n: Network.sum(self, m, to, n) + m.square().sum(),
        lambda self, m, to, n: Network.sum(self, Doubled.apply(m), to, n),
        lambda self, m, to, n: scripted_sum(m, to, n),
    ],
)
def test_messages_that_other_code_reads_are_computed(total, rows, capsys):
    assert_as_plain(accelerate(varied(sum=total)))
    assert 30 in rows and "replaced modules" in capsys.readouterr().err


def test_a_write_between_the_gather_and_the_sum_is_not_seen(rows):
    def gather(self, x, senders):
        x = x.clone()
        sent = x[senders]
        x.zero_()
        return sent

    assert_as_plain(accelerate(varied(gather=gather)))
    assert rows == [6, 6]


def test_a_wrong_stand_in_never_reaches_the_user(monkeypatch, capsys):
    right = stand_ins.ForGate.__call__

    def with_wrong_gradient(*given):
        result = right(*given)
        return result + 1e-3 * (result - result.detach())

    monkeypatch.setattr(stand_ins.ForGate, "__call__", with_wrong_gradient)
    assert_as_plain(accelerate(Network()))
    assert "Network runs as before: our results differ" in capsys.readouterr().err


def test_changes_after_the_proof_are_followed(capsys):
    model = accelerate(Network())
    for change, proofs in (
        (lambda: None, 1),
        (lambda: model.mix.weight.data.mul_(2), 0),
        (lambda: setattr(model.harmonics, "normalization", "norm"), 1),
        (lambda: setattr(model, "radial", nn.Linear(2, 6).double()), 1),
        (lambda: setattr(model.embed, "forward", torch.cos), 1),
    ):
        change()
        assert_as_plain(model)
        assert capsys.readouterr().err.count("replaced modules") == proofs


def test_a_subclass_keeps_its_code_and_the_others_are_replaced(capsys):
    class Shifted(o3.TensorProduct):
        def _get_weights(self, weight):
            return weight + 1 if len(weight) > 30 else weight

    model = Network()
    model.product.__class__ = Shifted
    for atoms in (6, 7):
        assert_as_plain(accelerate(model) if atoms == 6 else model, atoms)
    line = capsys.readouterr().err
    assert "linear map ×2" in line and "the convolution product keeps its own code" in line


def test_a_class_that_is_patched_later_is_obeyed(monkeypatch, capsys):
    assert_as_plain(model := accelerate(Network()))
    assert "radial network" in capsys.readouterr().err
    kind = type(model.radial[0].act)
    monkeypatch.setattr(kind, "forward", lambda self, x: self.f(x) * (len(x) > 30 or self.cst))
    for atoms in (6, 7):
        assert_as_plain(model, atoms)
    assert "radial network" not in capsys.readouterr().err


def test_a_model_that_returns_only_its_energy_is_proved_in_float32(rows, capsys):
    model = varied(forward=lambda self, data: self.energy(data)).float()
    data = cluster(dtype=torch.float32)
    data["positions"].requires_grad_()
    expected = model(dict(data))
    accelerate(nn.ModuleDict({"held": model}))
    torch.testing.assert_close(model(data), expected)
    assert rows == [6, 6] and "replaced modules" in capsys.readouterr().err


class Envelope(nn.Module):
    def forward(self, lengths):
        return (-lengths / 4).exp()


def with_a_table(basis, capsys):
    """The line that `accelerate` prints, once its results have been found right."""
    model = varied(basis=basis).float()
    model.envelope = torch.jit.script(Envelope())
    accelerate(model, "tabulated")
    for atoms in (6, 21):
        with torch.jit.optimized_execution(False):
            found, expected = results(model, atoms), results(copy.deepcopy(model), atoms)
        for name, value in expected.items():
            assert (found[name] - value).abs().max() <= 1e-4 * value.abs().max(), name
    return capsys.readouterr().err


def test_weights_of_the_lengths_alone_come_from_a_table(capsys):
    def basis(self, lengths):
        return Network.basis(self, lengths) * self.envelope(lengths) / lengths.mean()

    assert "table ×1" in with_a_table(basis, capsys)


@pytest.mark.parametrize(
    "change",
    [
        lambda y: y * torch.arange(len(y))[:, None] / 100,
        lambda y: y.softmax(0),
        lambda y: y * y.detach(),
        lambda y: y.view(len(y), 2),
        lambda y: y.mul_(2),
        lambda y: torch.no_grad()(torch.sin)(y) + y,
    ],
)
def test_other_weights_are_computed_as_before(change, capsys):
    line = with_a_table(lambda self, lengths: change(Network.basis(self, lengths)), capsys)
    assert "replaced modules" in line and "table" not in line


def test_auto_gives_a_table_to_a_package_s_model_alone(monkeypatch, capsys):
    monkeypatch.setattr(auto, "_EDGES_FOR_A_FIT", 0)
    fits, fitted = [], radial_table.fitted
    monkeypatch.setattr(radial_table, "fitted", lambda *given: fits.append(1) or fitted(*given))
    results(accelerate(Network().float()))
    assert not fits
    monkeypatch.setitem(PACKAGES, "toy", Package("e3nn", "", "", "e3nn_network", ("Network",)))
    results(model := accelerate(Network().float()))
    assert "table ×1" in capsys.readouterr().err
    fits.clear()  # the check runs again if it had to build kernels
    results(model)
    assert len(fits) == 1
    model.requires_grad_(False)(cluster(dtype=torch.float32))  # a graph for the positions alone
    assert len(fits) == 1
