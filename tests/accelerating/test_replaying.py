"""`accelerate` on a GPU, as far as imitated CUDA graphs show it."""

import pytest
import torch
from ase.build import molecule
from toy_package import PACKAGE, Toy

from devtools import imitated_graphs
from forcebench import accelerate
from forcebench.integrations import PACKAGES


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    imitated_graphs.imitate(monkeypatch)
    monkeypatch.setitem(PACKAGES, "toy", PACKAGE)


def trained(model):
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
    for name in ("CH3CH2OH", "C2H6", "CH3CHO", "C2H6"):
        atoms = molecule(name)
        optimiser.zero_grad()
        outputs = model(torch.tensor(atoms.numbers), torch.tensor(atoms.positions))
        (outputs["forces"].square().sum() + 0.01 * outputs["energy"].sum()).backward()
        optimiser.step()
    return model.state_dict()


def test_changing_batches_are_replayed_and_train_to_the_same_weights(monkeypatch, capsys):
    replays, replay = [], imitated_graphs.Graph.replay
    monkeypatch.setattr(imitated_graphs.Graph, "replay", lambda x: replays.append(x) or replay(x))
    torch.testing.assert_close(trained(accelerate(Toy())), trained(Toy()), rtol=1e-10, atol=1e-12)
    # A forward and a backward graph for the first shape and for one bucket.
    assert len(replays) == 8 and len(set(replays)) == 4
    assert "without CUDA graphs" not in capsys.readouterr().err


def test_a_capture_that_fails_leaves_the_kernels_running(monkeypatch, capsys):
    def no_memory(pool):
        raise torch.OutOfMemoryError("no room")

    monkeypatch.setattr(imitated_graphs.Pool, "capture", no_memory)
    torch.testing.assert_close(trained(accelerate(Toy())), trained(Toy()), rtol=1e-10, atol=1e-12)
    assert "without CUDA graphs, after OutOfMemoryError: no room" in capsys.readouterr().err
