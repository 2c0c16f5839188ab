from itertools import islice
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from ase import Atoms
from model_outputs import assert_same_outputs, batch_for, everything
from pair_network import PairNetwork, assert_as_eager
from tiny_models import FAMILIES, MODELS, slow_for_dpa3, tiny_model
from tiny_structures import crystal, molecule, other_crystal

from devtools import imitated_graphs
from forcebench import prepare
from forcebench._torch.cuda_graphs import GraphPool
from forcebench.compiler.inputs import Inputs
from forcebench.core.padding import Bucket, Buckets, Padding
from forcebench.errors import Unsupported
from forcebench.kernels import cpu, gpu
from forcebench.models.schnet import SchNet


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


def changing_batches(model):
    rng = np.random.default_rng(0)
    for sizes in [[6, 2], [5, 3], [3, 6], [6, 1], [4, 4], [3, 5], [6], [2, 6], [5, 4]]:
        frames = [molecule()[rng.permutation(6)[:size]] for size in sizes]
        yield batch_for(model, [*frames, crystal()])


@pytest.mark.parametrize("name", slow_for_dpa3(MODELS, but="dpa3"))
def test_padding_changes_no_result_and_gives_one_shape_in_a_bucket(name):
    model, bucket, shapes = tiny_model(name), Bucket(400), []
    eager = prepare(model, "eager", stress=True)
    batches = [[molecule(), crystal(), other_crystal()], [crystal(), molecule()[:3]]]
    for atoms in [*batches, molecule(), Atoms("O")]:
        batch = batch_for(model, atoms).indexed(model)
        padding = Padding(batch, bucket, model.cutoff)

        def padded(batch, padding=padding):
            return padding.cut(eager(padding.at(batch)))

        padded.parameters = model.parameters
        assert_same_outputs(everything(padded, batch), everything(eager, batch))
        tensors = Inputs.gather(model, padding.at(batch)).tensors
        shapes.append([x.shape for x in tensors])
    assert name == "pme" or shapes.count(shapes[0]) == len(shapes)  # a mesh follows its cell


@pytest.mark.parametrize(
    "name",
    ["deepmd", *(pytest.param(x, marks=pytest.mark.slow) for x in ("mace", "tensornet", "pme"))],
)
def test_changing_batches_soon_replay_the_same_few_graphs(name, monkeypatch):
    imitated_graphs.imitate(monkeypatch)
    replayed, eager = both(model := tiny_model(name), "eager")
    captures = []
    for _ in range(2):
        for batch in changing_batches(model):
            assert_same_outputs(everything(replayed, batch), everything(eager, batch))
        captures.append(replayed._strategy.captures)
    assert captures[0] == captures[1] <= 8


class Coupled(SchNet):
    def forward(self, batch):
        return super().forward(batch) * batch.positions.square().mean()


@pytest.mark.parametrize("build", [PairNetwork, lambda: Coupled([1, 6, 8], 3.0, 4, 1, 3).double()])
def test_no_padding_for_a_model_of_one_structure_or_one_that_couples_them(
    build, monkeypatch, caplog
):
    imitated_graphs.imitate(monkeypatch)
    replayed, eager = both(model := build(), "eager")
    for size in (6, 5, 4):
        batch = batch_for(model, molecule()[:size])
        assert_same_outputs(everything(replayed, batch), everything(eager, batch))
    assert caplog.text.count("padding changes") == 1


@pytest.mark.parametrize("strategy", ["custom_op", "tabulated"])
def test_replays_group_their_new_indices_anew(strategy, monkeypatch):
    imitated_graphs.imitate(monkeypatch)
    seen, launch = [], cpu.launch

    def on_the_cpu(program, items, channels, inputs, indices, outputs):
        count = len(program.index_widths)
        fresh = gpu.guides(program, inputs, [x.clone() for x in indices[:count]], rows(outputs))
        seen.append(all(map(torch.equal, fresh, indices[count:])))
        launch(program, items, channels, inputs, indices[:count], outputs)

    def rows(outputs):
        return [len(y) for y in outputs]

    monkeypatch.setattr(gpu, "launch", on_the_cpu)
    replayed, eager = both(model := tiny_model("schnet", layers=1).float(), strategy)
    for batch in islice(changing_batches(model), 4):
        batch = batch.to(torch.float32)
        assert_same_outputs(everything(replayed, batch), everything(eager, batch), 1e-4)
    assert seen and all(seen)


@pytest.mark.parametrize(
    "refused",
    [
        lambda x: x[[0, 2]],
        lambda x: x[x > 0],
        lambda x: x.new_tensor(1.0),
        lambda x: torch.tensor([1.0], device=x.device),
        lambda x: x.long().bincount(),
        lambda x: float(x.sum()),
        lambda x: torch.equal(x, x),
        lambda x: torch.linalg.inv(x.diag()),
        torch.Tensor.tolist,
    ],
)
def test_the_imitation_refuses_what_a_capture_does(refused):
    x = torch.ones(3)
    with pytest.raises(RuntimeError, match="not permitted"), imitated_graphs.Pool().capture():
        refused(x)


def test_a_model_that_waits_is_refused_with_the_cause(monkeypatch):
    class Waiting(SchNet):
        def forward(self, batch):
            return super().forward(batch) * batch.numbers.max().item()

    imitated_graphs.imitate(monkeypatch)
    model = Waiting([1, 6, 8], 3.0, 4, 1, 3).double()
    with pytest.raises(Unsupported, match="cannot hold a wait"):
        both(model, "eager")[0](batch_for(model, molecule()))


def test_a_padded_batch_follows_a_write_through_data(monkeypatch):
    class Charged(torch.nn.Module):
        cutoff = 3.0

        def forward(self, batch):
            energies = batch.numbers * batch.positions.square().sum(1)
            return energies.new_zeros(len(batch.cell)).index_add(0, batch.structure, energies)

    imitated_graphs.imitate(monkeypatch)
    replayed, eager = both(model := Charged(), "eager")
    replayed(batch_for(model, molecule()))
    replayed(batch := batch_for(model, molecule()[:4]))
    batch.numbers.data.add_(1)
    torch.testing.assert_close(replayed(batch), eager(batch))


def test_an_eighth_of_a_bucket_is_padding_at_most_and_few_serve_a_tenfold_spread():
    buckets, sizes = Buckets(), np.random.default_rng(0).integers(1000, 10_000, 1000) * 2
    held = [buckets.holding(Mock(edges=torch.empty(2, n, device="meta"))) for n in sizes]
    assert len(set(held)) <= 19
    assert all(7 / 8 * x.edges <= n < x.edges for n, x in zip(sizes, held, strict=True))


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


@pytest.mark.cuda
def test_shapes_that_share_a_pool_are_right_in_any_order_and_outlive_each_other(monkeypatch):
    monkeypatch.setattr("forcebench.preparing.replay.MOST_SHAPES", 3)
    model = tiny_model("schnet").cuda()
    batches = [batch_for(model, crystal() * (n, 1, 1)).to("cuda") for n in (1, 2, 3, 4, 3, 2, 4)]
    found = []
    for fast in both(model):
        model.zero_grad()
        losses = [sum(x.square().sum() for x in fast(batch).values()) for batch in batches]
        for place in (2, 6, 0, 5, 1, 4, 3):
            losses.insert(place, losses.pop(place).backward())
            torch.cuda.empty_cache()
        found.append({name: weight.grad for name, weight in model.named_parameters()})
    assert_same_outputs(*found)


@pytest.mark.cuda
@pytest.mark.parametrize(
    "refused", [lambda x: x.sum().item(), lambda x: x[[0, 1]], lambda x: 1 / 0]
)
def test_a_failed_capture_leaves_the_stream_the_allocator_and_the_generator_sound(refused):
    x, pool = torch.ones(2**20, device="cuda"), GraphPool()
    torch.cuda.empty_cache()
    reserved = torch.cuda.memory_reserved()
    with pytest.raises((RuntimeError, ZeroDivisionError)), pool.capture():
        refused(torch.rand_like(x))
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    assert not torch.equal(torch.rand_like(x), torch.rand_like(x))
    torch.empty(2**28, device="cuda")
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() < reserved + 2**27
    with pool.capture() as graph:
        doubled = 2 * x
    graph.replay()
    assert doubled.eq(2).all()
