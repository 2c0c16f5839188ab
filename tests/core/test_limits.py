import numpy as np
import pytest
from ase import Atoms
from ase.build import fcc111, nanotube
from tiny_structures import crystal, molecule
from toy_potential import job, workload

from forcebench import Batch
from forcebench.cli import main
from forcebench.core.frames import Frame
from forcebench.core.limits import estimated_edges
from forcebench.core.neighbours import neighbour_list
from forcebench.errors import InputError
from forcebench.models.pme import PME
from forcebench.systems import Workload
from forcebench.worker.cell import run_job


def cluster():
    atoms = crystal() * 6
    atoms.pbc = False
    return atoms


@pytest.mark.parametrize(
    "atoms",
    [molecule(), crystal(), cluster(), fcc111("Cu", (2, 2, 6), vacuum=50), nanotube(4, 4, 1)],
)
@pytest.mark.parametrize("cutoff", [5.0, 12.0])
def test_the_estimate_of_edges_is_right_to_a_few_times(atoms, cutoff):
    frame = Frame.from_atoms(atoms)
    assert 0.2 < estimated_edges([frame], cutoff) / len(neighbour_list(frame, cutoff)[1]) < 10


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("system.atoms=3000000000", "limit is 2,000,000"),
        ("system=crystal system.structures=1000000", "limit is 2,000,000"),
        ("system=molecules system.structures=1000000000", "limit is 2,000,000"),
        ("model.cutoff=5000", "edges, and the limit is 2e+08"),
        ("system.repeat=[20,20,20] model.cutoff=9", "edges, and the limit is 2e+08"),
        ("model.cutoff=1e300", "the limit is 1e+07, not 1e+300"),
        ("task=md task.skin=1000", "with task.skin=1000 included"),
        ("task=screen task.batch_size=100000", "task.batch_size=100000 has 19,200,000 atoms"),
        ("task=screen task.batch_size=9000 model.cutoff=9", "task.batch_size=9000 from the"),
        ("task=train_loop task.steps=1000000000", "limit is 100,000,000"),
        ("model=pme model.mesh_spacing=0.001", "mesh points, and the limit is 5e+08"),
        ("model=pme system.repeat=[9,9,9] model.mesh_spacing=0.1", "mesh points"),
    ],
)
def test_too_much_is_refused_before_any_cell(arguments, words, tmp_path, capsys):
    assert main(["run", *arguments.split(), f"out={tmp_path / 'out'}"]) == 2
    assert words in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_header_and_a_heap_of_atoms_are_refused_without_reading_or_listing(tmp_path):
    (tmp_path / "a.xyz").write_text("4000000000\n\nH 0 0 0\n")
    with pytest.raises(InputError, match="line 1 has 4,000,000,000 atoms"):
        workload("file", path=tmp_path / "a.xyz")
    (tmp_path / "a.xyz").write_text("60000\n\n" + "H 0 0 0\n" * 60000)
    with pytest.raises(InputError, match="atoms 0 and 1 overlap"):
        workload("file", path=tmp_path / "a.xyz")


@pytest.mark.parametrize(
    ("atoms", "cutoff", "words"),
    [
        (Atoms("H", cell=[0.12] * 3, pbc=True), 50.0, r"about 3e\+08 edges"),
        ([Atoms("H", cell=[0.5] * 3, pbc=True)] * 100, 50.0, r"about 4.2e\+08 edges"),
        (Atoms("H", cell=[0.02, 0.02, 1e6], pbc=True), 200.0, r"about 3.1e\+08 edges"),
        (Atoms("H"), 1e300, r"limit is 1e\+07"),
    ],
)
def test_the_library_refuses_before_it_searches(atoms, cutoff, words, monkeypatch):
    monkeypatch.delattr("forcebench.core.neighbours._listed")
    with pytest.raises(InputError, match=words):
        Batch.from_atoms(atoms, cutoff)


def test_pme_refuses_a_mesh_before_it_sizes_one():
    batch = Batch.from_atoms(Atoms("H", cell=[1e5] * 3, pbc=True), 5.0)
    with pytest.raises(InputError, match=r"8e\+15 mesh points"):
        PME([1])(batch)


def test_the_worker_holds_a_user_s_model_to_the_limit(tmp_path):
    dense = Frame(np.array([1]), np.zeros((1, 3)), 0.005 * np.eye(3), np.ones(3, bool))
    with pytest.raises(InputError, match=r"cutoff of 3\.5 Å"):
        run_job(job(tmp_path, system=Workload.from_atoms([dense])))


def test_an_element_that_the_model_lacks_is_placed_in_its_file(tmp_path, monkeypatch):
    monkeypatch.setattr("toy_potential.Toy.elements", [1, 8], raising=False)
    (tmp_path / "a.xyz").write_text("1\n\nH 0 0 0\n" * 2 + "2\n\nO 0 0 0\nHf 2 0 0\n")
    system = workload("file", path=tmp_path / "a.xyz", frames="1:")
    with pytest.raises(InputError, match=r"a\.xyz, frame 2: atom 1 has the atomic number 72"):
        run_job(job(tmp_path, system=system))
