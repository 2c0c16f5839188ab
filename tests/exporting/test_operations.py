import pytest
import torch
from faulty_models import Sound
from model_outputs import assert_same_outputs, batch_for, evaluate
from tiny_models import FAMILIES, tiny_model
from tiny_structures import crystal, other_crystal
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from toy_potential import Toy

from forcebench.cli import main
from forcebench.compiler.lowering import decompositions
from forcebench.compiler.operations import (
    ACCUMULATING,
    FLOAT64,
    NORM_STATISTICS,
    ZERO_SIZED,
    against_poptorch,
    missing,
    ordinary_graph,
    read_operations,
)
from forcebench.errors import InputError, Unsupported
from forcebench.exporting.graph import static_graph
from forcebench.strategies.like_poptorch import LikePopTorch


def test_the_audit_flags_schnet_and_passes_its_static_form(capsys):
    assert main(["audit", "model=schnet_small", "system.atoms=24"]) == 0
    ordinary, decomposed, static = capsys.readouterr().out.splitlines()[-3:]
    assert all(finding in ordinary for finding in ("fails", "index_add", FLOAT64))
    assert all(finding in decomposed for finding in ("fails", ACCUMULATING, FLOAT64))
    assert static.split() == ["static", "passes"]


def in_float32(model, atoms=None):
    return model.float(), batch_for(model, atoms or crystal()).to(torch.float32)


@pytest.mark.parametrize(
    ("name", "atoms"),
    [*((name, crystal()) for name in FAMILIES), ("schnet", [crystal(), other_crystal()])],
)
def test_the_static_form_passes_in_float32(name, atoms):
    assert not against_poptorch(static_graph(*in_float32(tiny_model(name), atoms), True))


class JoinsNothing(Toy):
    def activation(self, values):
        return torch.cat([values, values[:, :0].exp()], 1)


class PassesThroughFloat64(Toy):
    def activation(self, values):
        return values.double().tanh().float()


@pytest.mark.parametrize(
    ("family", "finding"), [(JoinsNothing, ZERO_SIZED), (PassesThroughFloat64, FLOAT64)]
)
def test_a_graph_of_listed_ops_can_still_be_refused(family, finding):
    model, batch = in_float32(family())
    graph = static_graph(model, batch, False)
    assert not missing(graph, read_operations())
    assert against_poptorch(graph).keys() == {finding}
    with torch.no_grad(), pytest.raises(Unsupported, match=f"cannot lower {finding}$"):
        LikePopTorch(model, False, "scatter_add")(batch)


def test_an_empty_input_is_refused_even_if_nothing_reads_it():
    graph = make_fx(lambda x, unread: x.sin())(torch.ones(2), torch.ones(0)).graph
    assert against_poptorch(graph) == {ZERO_SIZED: 1}


@pytest.mark.parametrize(("result", "findings"), [(0, 0), (1, 1), (2, 1)])
def test_only_a_layer_norm_s_first_result_may_be_used(result, findings):
    def normalised(x):
        return torch.native_layer_norm(x, [3], None, None, 1e-5)[result]

    found = against_poptorch(make_fx(normalised)(torch.ones(2, 3)).graph)
    assert (found.total(), found[NORM_STATISTICS]) == (findings, findings)


def test_the_imitation_runs_what_the_static_form_mends():
    model = tiny_model("tensornet", layers=1)
    model.unread = nn.Buffer(torch.zeros(0))
    expected, (model, batch) = evaluate(model, crystal()), in_float32(model)
    found = against_poptorch(ordinary_graph(model, batch, False, core=True))
    assert {ZERO_SIZED, NORM_STATISTICS, FLOAT64} <= found.keys()
    with torch.no_grad():
        imitated = LikePopTorch(model, True, "scatter_add")(batch.indexed(model))
    assert_same_outputs(imitated, expected, 1e-4)


def test_indexing_by_neighbours_needs_both_ops_that_poptorch_lacks():
    model = Sound().double()
    batch = batch_for(model, crystal())
    lacking = missing(ordinary_graph(model, batch, False, core=False), read_operations())
    assert {"index_add", ACCUMULATING} <= lacking.keys()
    assert not missing(static_graph(model, batch, True), read_operations())


def test_another_accelerator_s_list_is_used(tmp_path, capsys):
    names = sorted(read_operations() - {"cos"})
    (tmp_path / "ops.txt").write_text("\n".join(f"aten::{name}" for name in names))
    arguments = ["model=schnet_small", "system.atoms=24", "--ops", str(tmp_path / "ops.txt")]
    assert main(["audit", *arguments]) == 1
    assert "fails: cos" in capsys.readouterr().out.splitlines()[-1]


def test_lists_are_read_as_people_write_them(tmp_path):
    path = tmp_path / "ops.txt"
    text = "\ufeff# ours\r\naten::add_,\ttorch.ops.aten.mul # too\r\n\r\n__and__ aten.sum.default"
    path.write_text(text, newline="")
    assert read_operations(path) == {"add", "mul", "__and__", "sum"}
    for content in (b"", b"Gemm MatMul", b"\xff\xfe"):
        path.write_bytes(content)
        with pytest.raises(InputError, match=r"ops\.txt"):
            read_operations(path)


@pytest.mark.parametrize(
    "select",
    [
        lambda x, i: x[i],
        lambda x, i: x[:, i],
        lambda x, i: x[i[:, None], i],
        lambda x, i: x[:, -3:-1],
        lambda x, i: x[..., 1::2],
        lambda x, i: x[:, -1],
        lambda x, i: x.index_select(-1, i.abs()),
    ],
)
def test_each_way_of_selecting_has_a_right_gradient_in_listed_ops(select):
    def gradient(x, index):
        return torch.autograd.grad(select(x, index).sin().sum(), x)[0]

    inputs = torch.rand(4, 5, 6, dtype=torch.float64).requires_grad_(), torch.tensor([1, -2, 1, 3])
    lowered = make_fx(gradient, decompositions())(*inputs)
    assert not missing(lowered.graph, read_operations())
    torch.testing.assert_close(lowered(*inputs), gradient(*inputs))
