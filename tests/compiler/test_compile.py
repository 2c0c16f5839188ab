"""The `compile` strategy on small models that hold the known traps."""

import pytest
import torch
from ase import Atoms
from model_outputs import assert_same_outputs, batch_for, random_like
from pair_network import PairNetwork
from tiny_structures import crystal, molecule, other_crystal
from torch import nn
from toy_potential import Toy

from forcebench import prepare
from forcebench._torch import inductor
from forcebench.errors import Unsupported


class Traps(Toy):
    """Outputs that autograd saves (tanh, LayerNorm), a meant `detach`, and a saved slice."""

    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(4)
        self.wide = nn.Linear(4, 12)

    def activation(self, values):
        values = self.norm(values.tanh())
        return values * values.detach().sigmoid() * self.wide(values).exp()[:, 4:8].sin()

    def forward(self, batch):
        receiver, sender = batch.edges
        distances = batch.vectors().norm(dim=1, keepdim=True)
        messages = self.activation(self.radial(distances)) * self.embedding(batch.numbers)[sender]
        energies = self.head(messages)[:, 0]
        total = energies.new_zeros(batch.cell.shape[0])
        return total.index_add(0, batch.structure[receiver], energies)


def seeded(family):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return family().double()


def trained(fast, atoms):
    fast.zero_grad()
    outputs = fast(batch_for(fast, atoms))
    (outputs["forces"] * random_like(outputs["forces"])).sum().backward()
    gradients = [x.grad.flatten() for x in fast.parameters() if x.grad is not None and x.grad.any()]
    return {"weights": torch.cat(gradients)} | {name: x.detach() for name, x in outputs.items()}


def assert_trains_as_eager(fast, model, atoms):
    assert_same_outputs(trained(fast, atoms), trained(prepare(model, "eager"), atoms))


@pytest.fixture(scope="module")
def model():
    return seeded(Traps)


def test_one_graph_trains_every_size(model):
    fast = prepare(model, "compile")
    # From 12 to over 4,096 edges, where Inductor changes its way of summing.
    for atoms in (crystal(), molecule(), other_crystal(), crystal() * (5, 4, 4), crystal() * 2):
        assert_trains_as_eager(fast, model, atoms)
    assert fast.compilations == 1


def test_sizes_of_one_and_zero_get_graphs_of_their_own(model):
    fast = prepare(model, "compile")
    with torch.no_grad():
        for atoms in ([crystal(), molecule()], Atoms("O"), [molecule()] * 3, Atoms("H")):
            batch = batch_for(model, atoms)
            assert_same_outputs(fast(batch), prepare(model, "eager")(batch))
    assert fast.compilations == 2


def test_follows_the_weights_and_keeps_two_passes_apart():
    model = seeded(Traps)
    fast = prepare(model, "compile")
    assert_trains_as_eager(fast, model, crystal())
    with torch.no_grad():
        model.radial.weight.mul_(1.5)
    gradients = []
    for way in (fast, prepare(model, "eager")):
        losses = [
            way(batch_for(model, a))["forces"].square().sum() for a in (crystal(), molecule())
        ]
        gradients.append({"weight": torch.autograd.grad(sum(losses), model.radial.weight)[0]})
    assert_same_outputs(*gradients)


def test_a_second_module_loads_the_graph_from_disk(model, monkeypatch):
    trained(prepare(model, "compile"), crystal())
    monkeypatch.delattr(inductor, "compile_graphs")
    assert_trains_as_eager(prepare(model, "compile"), model, molecule())


def test_each_stage_of_the_set_up_is_logged(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("FORCEBENCH_CACHE", str(tmp_path))
    with caplog.at_level("INFO", "forcebench"), torch.no_grad():
        prepare(model := PairNetwork(), "compile")(batch_for(model, crystal()))
    begun = [message.split()[0] for message in caplog.messages if message.endswith("...")]
    assert begun == ["looking", "tracing", "compiling", "checking", "building"]


def test_a_changed_constant_does_not_get_the_cached_graph():
    class Spring(nn.Module):
        cutoff = 3.0

        def __init__(self, length):
            super().__init__()
            self.length = length

        def forward(self, batch):
            return (batch.vectors().norm(dim=1) - self.length).square().sum()[None]

    for length in (1.0, 2.0, torch.tensor(1.5), torch.tensor(2.5)):
        model = Spring(length)
        with torch.no_grad():
            batch = batch_for(model, molecule())
            assert_same_outputs(prepare(model, "compile")(batch), prepare(model, "eager")(batch))


def test_a_third_derivative_is_refused(model):
    forces = prepare(model, "compile")(batch_for(model, crystal()))["forces"]
    with pytest.raises(Unsupported, match="create_graph"):
        torch.autograd.grad(forces.square().sum(), model.radial.weight, create_graph=True)


def test_recompiles_are_bounded(monkeypatch):
    class Counts(nn.Module):
        cutoff = 3.0

        def forward(self, batch):
            return batch.positions.square().sum()[None] / len(batch.positions)

    monkeypatch.setattr("forcebench.strategies.compile.MOST_GRAPHS", 1)
    fast = prepare(Counts(), "compile")
    with torch.no_grad():
        fast(batch_for(fast, molecule()))
        with pytest.raises(Unsupported, match="turns a size into a Python number"):
            fast(batch_for(fast, crystal()))
