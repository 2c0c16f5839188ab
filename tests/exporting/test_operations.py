import pytest
import torch
from faulty_models import Sound
from model_outputs import batch_for
from tiny_models import FAMILIES, tiny_model
from tiny_structures import crystal
from torch.fx.experimental.proxy_tensor import make_fx

from forcebench.cli import main
from forcebench.compiler.lowering import decompositions
from forcebench.compiler.operations import ACCUMULATING, missing, ordinary_graph, read_operations
from forcebench.errors import InputError
from forcebench.exporting.graph import static_graph


def test_the_audit_flags_schnet_and_passes_its_static_form(capsys):
    assert main(["audit", "model=schnet_small", "system.atoms=24"]) == 0
    ordinary, decomposed, static = capsys.readouterr().out.splitlines()[-3:]
    assert "fails: index_add" in ordinary
    assert f"fails: {ACCUMULATING}" in decomposed
    assert static.split() == ["static", "passes"]


@pytest.mark.parametrize("name", FAMILIES)
def test_the_static_form_has_only_poptorch_s_ops(name):
    model = tiny_model(name)
    assert not missing(static_graph(model, batch_for(model, crystal()), True), read_operations())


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
