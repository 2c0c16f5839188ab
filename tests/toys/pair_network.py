"""A user's small model, and `compile` without Inductor for tests that need many graphs of it."""

from types import SimpleNamespace

import pytest
import torch
from model_outputs import assert_same_outputs, batch_for
from tiny_structures import crystal
from torch import nn

from forcebench import prepare
from forcebench._torch import inductor
from forcebench.models.layers import Activation

GRAPHS = []


class PairNetwork(nn.Module):
    cutoff = 3.0

    def __init__(self):
        super().__init__()
        with torch.random.fork_rng():
            torch.manual_seed(0)
            self.net = nn.Sequential(nn.Linear(1, 3), Activation("tanh"), nn.Linear(3, 1))
        self.shift = nn.Parameter(torch.tensor(-2.0))
        self.scale = 1.0
        self.double()

    def pair(self, distances, batch):
        return self.net(distances)

    def forward(self, batch):
        distances = batch.vectors().square().sum(1, keepdim=True).sqrt()
        energies = self.pair(distances, batch) * (self.cutoff - distances).clamp(min=0) ** 3
        return (self.scale * energies.sum() + self.shift)[None]


def results(fast, batch, output="forces"):
    """The outputs, and the gradients that a loss on one of them gives. None is left out."""
    outputs = fast(batch)
    found = {name: value.detach() for name, value in outputs.items()}
    trained = {name: x for name, x in fast.named_parameters() if x.requires_grad}
    if outputs[output].requires_grad and trained:
        loss = outputs[output].square().sum()
        gradients = torch.autograd.grad(loss, list(trained.values()), allow_unused=True)
        found |= {name: x for name, x in zip(trained, gradients, strict=True) if x is not None}
    return found


def assert_as_eager(fast, model, batch=None, output="forces", tolerance=1e-10):
    batch = batch or batch_for(model, crystal())
    found, expected = (results(way, batch, output) for way in (fast, prepare(model, "eager")))
    assert found.keys() == expected.keys()
    assert_same_outputs(found, expected, tolerance)


@pytest.fixture(scope="module")
def without_inductor(tmp_path_factory):
    """The traced graphs run op by op. All that decides which graph serves a call is as ever."""

    def interpreted(module):
        GRAPHS.append(module)
        source = f"from pair_network import GRAPHS\ncall = lambda x: GRAPHS[{len(GRAPHS) - 1}](*x)"
        strides = [None] * len(module.graph.output_node().args[0])
        return SimpleNamespace(source_code=source, constants={}, output_strides=strides)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inductor, "_compile", interpreted)
        patch.setenv("FORCEBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
