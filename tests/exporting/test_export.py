"""Exported files, run as a user would: without forcebench's own loaders where that is possible."""

import runpy

import numpy as np
import pytest
import torch
from ase import Atoms
from faulty_models import Sound
from model_outputs import assert_same_outputs, evaluate
from tiny_models import MODELS, slow_for_dpa3, tiny_model
from tiny_structures import crystal, molecule, other_crystal
from torch import nn
from toy_potential import Toy

from forcebench import export
from forcebench.cli import main
from forcebench.compiler.operations import against_poptorch
from forcebench.errors import InputError, Unsupported, WrongDerivative
from forcebench.exporting.formats import format_of
from forcebench.exporting.inputs import NeighbourOverflow
from forcebench.models.layers.potential import sum_per_structure

NAMES = ("energy", "forces", "stress")


def from_source(written, atoms):
    outputs = runpy.run_path(str(written.path))["Forces"]()(*written.inputs(atoms).values())
    return dict(zip(NAMES, outputs, strict=False))


@pytest.mark.parametrize("name", slow_for_dpa3(MODELS, but="dpa3"))
def test_a_static_graph_is_exact_for_any_padding_and_any_elements(name, tmp_path):
    model, first = tiny_model(name), [molecule(), crystal()]
    written = export(model, first, tmp_path / "graph.py", stress=True, neighbours=30)
    assert not against_poptorch(written._graph.module.graph.graph)
    assert all(x.numel() for x in runpy.run_path(str(written.path))["Forces"]().buffers())
    second = [molecule(), crystal()]
    second[0].positions *= 1.6  # fewer pairs
    second[0].numbers, second[1].numbers = [8, 8, 1, 6, 6, 6], [1, 1, 1, 1]
    for atoms in (first, second):
        assert_same_outputs(from_source(written, atoms), evaluate(model, atoms))


@pytest.mark.parametrize("model", [tiny_model("deepmd"), tiny_model("mace_density", range(1, 41))])
def test_a_dynamic_graph_takes_other_sizes_and_lone_atoms(model, tmp_path):
    written = export(model, [crystal(), other_crystal()], tmp_path / "graph.py", stress=True)
    for atoms in (
        [crystal() * 2, other_crystal(), crystal()],
        [Atoms("O", cell=[9] * 3, pbc=True)] * 2,
    ):
        assert_same_outputs(from_source(written, atoms), evaluate(model, atoms))


class Heavy(nn.Module):
    """Each atom has an oxygen's total energy, so a running float32 sum drifts."""

    cutoff = 1.5

    def forward(self, batch):
        return sum_per_structure(batch.positions[:, 0].sin() / 100 - 2041.8396, batch)


@pytest.mark.parametrize("suffix", [".py", ".onnx", pytest.param(".pt2", marks=pytest.mark.slow)])
def test_a_static_graph_sums_the_energy_as_well_as_float64_does(suffix, tmp_path):
    if suffix == ".onnx":
        pytest.importorskip("onnxruntime")
    atoms = [crystal() * 10, other_crystal()]
    written = export(Heavy(), atoms, tmp_path / f"graph{suffix}", static=True)
    inputs = written.inputs(atoms)
    energies = inputs["positions"][:, 0].sin() / 100 - 2041.8396
    exact = torch.zeros(2).double().index_add(0, inputs["structure"], energies.double())
    running = torch.zeros(2).index_add(0, inputs["structure"], energies)
    found, _ = format_of(written.path).load(written.path)(inputs)
    eps = torch.finfo(torch.float32).eps
    assert (found / exact - 1).abs().max() < eps < (running / exact - 1).abs().max() / 20


def test_a_model_that_counts_far_pairs_is_never_padded(tmp_path):
    model = Sound().double()
    written = export(model, crystal(), tmp_path / "graph.py", stress=True)
    assert_same_outputs(from_source(written, other_crystal()), evaluate(model, other_crystal()))
    with pytest.raises(InputError, match="other sizes"):
        written.inputs(Atoms("OH", [[0, 0, 0], [1, 0, 0]]))


def test_padding_in_a_slab_stays_out_of_the_stress(tmp_path):
    model, slab = tiny_model("schnet"), crystal()
    slab.pbc = [True, False, True]
    written = export(model, slab, tmp_path / "graph.py", stress=True, neighbours=40)
    assert_same_outputs(from_source(written, slab), evaluate(model, slab))


def test_what_does_not_fit_a_static_graph_is_refused(tmp_path):
    written = export(tiny_model("schnet"), crystal(), tmp_path / "graph.py", static=True)
    squeezed = crystal()
    squeezed.set_cell(squeezed.cell * 0.7, scale_atoms=True)
    with pytest.raises(NeighbourOverflow, match=r"has room for \d+: give neighbours=\d+ or more"):
        written.inputs(squeezed)
    with pytest.raises(InputError, match=r"other sizes: numbers is \[8\], not \[4\]"):
        written.inputs(crystal() * (2, 1, 1))
    with pytest.raises(InputError, match="knows only"):
        written.inputs(Atoms("Cu4", crystal().positions, cell=crystal().cell, pbc=True))
    inputs = written.inputs(crystal())
    inputs["numbers"][0] = 29
    with pytest.raises(IndexError):
        runpy.run_path(str(written.path))["Forces"]()(*inputs.values())


def test_a_wrong_graph_is_not_written_and_nothing_is_lost(tmp_path):
    path = tmp_path / "graph.py"
    before = export(Toy(), crystal(), path, static=True).path.read_text()
    with pytest.raises(WrongDerivative, match="beyond its cutoff"):
        export(Sound(), crystal(), path, static=True)
    with pytest.raises(WrongDerivative):  # though this list of two pairs needs no padding
        export(
            Sound(),
            Atoms("OH2", [[0, 0, 0], [2, 0, 0], [-2, 0.5, 0]], cell=[20] * 3, pbc=True),
            path,
            neighbours=1,
        )
    assert path.read_text() == before
    (tmp_path / "mine.py").write_text("import torch")
    with pytest.raises(InputError, match="is no exported graph"):
        export(Toy(), crystal(), tmp_path / "mine.py")
    assert {file.name for file in tmp_path.iterdir()} == {"graph.py", "mine.py"}


def test_a_topology_without_a_portable_form_is_refused(tmp_path):
    class Sorting(Toy):
        def topology(self, batch):
            return {"order": batch.numbers.argsort()}

    with pytest.raises(Unsupported, match="portable_topology"):
        export(Sorting(), crystal(), tmp_path / "graph.py")


@pytest.mark.parametrize(
    ("name", "static"),
    [
        ("toy", False),
        ("pme", True),
        *(pytest.param(name, False, marks=pytest.mark.slow) for name in MODELS),
    ],
)
def test_onnx_runtime_runs_the_file_and_sums_without_a_race(name, static, tmp_path):
    onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    model = Toy() if name == "toy" else tiny_model(name).float()
    written = export(model, crystal(), tmp_path / "graph.onnx", stress=True, static=static)
    assert "ScatterND" not in {node.op_type for node in onnx.load(written.path).graph.node}
    assert str(tmp_path.parent).encode() not in written.path.read_bytes()
    assert torch.__path__[0].encode() not in written.path.read_bytes()
    atoms = crystal() * (1 if static else 3)
    inputs = {name: tensor.numpy() for name, tensor in written.inputs(atoms).items()}
    found = onnxruntime.InferenceSession(written.path).run(NAMES, inputs)
    assert_same_outputs(dict(zip(NAMES, found, strict=True)), evaluate(model.double(), atoms), 1e-4)


def test_an_aoti_package_loads_with_torch_alone(tmp_path):
    class Spring(nn.Module):
        cutoff = 3.0

        def forward(self, batch):
            return (self.cutoff - batch.vectors().norm(dim=1)).clamp(min=0).pow(3).sum()[None]

    written = export(Spring(), crystal(), tmp_path / "graph.pt2")
    atoms = crystal() * 3
    run, inputs = torch._inductor.aoti_load_package(str(written.path)), written.inputs(atoms)
    _, forces = run(*inputs.values())
    np.testing.assert_allclose(forces, evaluate(Spring(), atoms)["forces"], atol=1e-3)
    for other in (
        {"positions": inputs["positions"].double()},
        {"pairs": inputs["pairs"].int()},
        {"positions": inputs["positions"].T.contiguous().T},
        {"shifts": inputs["shifts"][1:]},
    ):
        with pytest.raises(RuntimeError):
            run(*(inputs | other).values())


def test_a_source_file_takes_any_strides_and_only_its_dtype(tmp_path):
    written = export(tiny_model("schnet"), crystal(), tmp_path / "graph.py")
    run, inputs = runpy.run_path(str(written.path))["Forces"](), written.inputs(crystal())
    strided = {name: inputs[name].T.contiguous().T for name in ("positions", "pairs", "shifts")}
    torch.testing.assert_close(run(**inputs | strided), run(**inputs))
    with pytest.raises(TypeError, match=r"must be torch\.float64"):
        run(**inputs | {"cell": inputs["cell"].float()})


def test_the_command_says_what_the_file_takes(tmp_path, capsys):
    arguments = ["model=schnet_small", "system.atoms=24", "--neighbours", "64", "--stress"]
    assert main(["export", str(tmp_path / "graph.py"), *arguments]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "pairs int64 (2, 768)" in printed
    assert "stress" in printed


@pytest.mark.parametrize(
    ("file", "argument", "words"),
    [
        ("graph.txt", "seed=1", "must end in .onnx"),
        ("no/graph.py", "seed=1", "folder that exists"),
        ("graph.py", "task=train", "unknown key"),
        ("graph.py", "--neighbours=2", "has room for 2"),
        ("graph.py", "--neighbours=-2", "at least 1"),
        ("graph.py", "model=upstream_mace", "environment of its own"),
    ],
)
def test_bad_input_gets_one_message(file, argument, words, tmp_path, capsys):
    assert main(["export", str(tmp_path / file), "system.atoms=24", argument]) == 2
    assert words in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
