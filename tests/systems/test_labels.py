import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from saved_files import read
from toy_potential import job, workload

from forcebench.errors import InputError
from forcebench.systems import Workload
from forcebench.worker.cell import run_job

FORCES = [[0.5, 0, 0], [-0.5, 0, 0]]
STRESS = [[1, 6, 5], [6, 2, 4], [5, 4, 3]]


def frame(keys="energy=-7.5", columns=("forces",)):
    """Each further column of forces is larger by 0.5."""
    declared = "".join(f":{name}:R:3" for name in columns)
    text = f'2\nLattice="4 0 0 0 4 0 0 0 4" Properties=species:S:1:pos:R:3{declared} {keys}\n'
    for start, sign in (("O 0 0 0", 1), ("H 1 0 0", -1)):
        text += start + "".join(f" {sign * (n + 1) / 2} 0 0" for n in range(len(columns))) + "\n"
    return text


@pytest.mark.parametrize(
    ("energy", "forces"),
    [
        ("energy", "force"),
        ("Energy", "Forces"),
        ("REF_energy", "REF_forces"),
        ("dft_energy", "forces"),
        ("TotEnergy", "FORCE"),
        ("DFTEnergy", "DFTforces"),
        ("free_energy", "forces"),
        ("energy_wb97d3", "forces_wb97d3"),
    ],
)
def test_the_usual_spellings_are_read_and_named(energy, forces, tmp_path, capsys):
    system = read(tmp_path, "a.xyz", frame(f"fermi_energy=2 {energy}=-7.5", [forces]))
    assert (system.energies.tolist(), system.forces.tolist()) == ([-7.5], FORCES)
    assert f"labels: energy from {energy}, forces from {forces}\n" in capsys.readouterr().err


def test_forces_in_three_columns_and_a_free_energy_beside_the_energy(tmp_path):
    text = frame("free_energy=-8 energy=-7.5").replace("forces:R:3", "fx:R:1:fy:R:1:fz:R:1")
    system = read(tmp_path, "a.xyz", text)
    assert (system.energies.tolist(), system.forces.tolist()) == ([-7.5], FORCES)
    assert read(tmp_path, "a.xyz", text, energy_key="free_energy").energies.tolist() == [-8]


def test_a_column_of_the_atoms_energies_is_not_the_energy(tmp_path):
    text = "1\nenergy=-7.5 Properties=species:S:1:pos:R:3:energy:R:1\nH 0 0 0 -1\n"
    assert read(tmp_path, "a.xyz", text).energies.tolist() == [-7.5]


def test_two_labels_that_differ_are_a_question(tmp_path):
    text = frame("REF_energy=-7.5 MACE_energy=-7.4", ["REF_forces", "MACE_forces"])
    with pytest.raises(InputError, match=r"REF_energy or MACE_energy.*energy_key.*forces_key"):
        read(tmp_path, "a.xyz", text)
    system = read(tmp_path, "a.xyz", text, energy_key="MACE_energy", forces_key="MACE_forces")
    assert (system.energies.tolist(), system.forces[0, 0]) == ([-7.4], 1.0)
    assert read(tmp_path, "a.xyz", frame("energy=-7.5 REF_energy=-7.5")).energies == [-7.5]


@pytest.mark.parametrize(
    ("key", "listed"),
    [("energy_key", "energy"), ("forces_key", "forces"), ("stress_key", "it has none")],
)
def test_a_key_that_the_file_lacks_is_refused_with_those_it_has(key, listed, tmp_path):
    with pytest.raises(InputError, match=rf"frame 0: system\.{key}=typo is not among.*: {listed}"):
        read(tmp_path, "a.xyz", frame(), **{key: "typo"})


def test_an_isolated_atom_needs_no_forces_and_frames_may_differ_in_spelling(tmp_path):
    text = "1\nREF_energy=-13.6 config_type=IsolatedAtom\nH 0 0 0\n" + frame()
    system = read(tmp_path, "a.xyz", text, forces_key="forces")
    assert system.energies.tolist() == [-13.6, -7.5]
    assert system.forces.tolist() == [[0, 0, 0], *FORCES]
    assert system.label_keys == {"energy": "REF_energy, energy", "forces": "forces"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (frame() + frame(columns=()), "1 of 2 frames have no forces, the first being frame 1"),
        (frame(""), "1 of 1 frames have no energy"),
        (frame("pbe_energy=-1"), "if pbe_energy is meant, give system.energy_key"),
        (frame(columns=["F"]), "if F is meant, give system.forces_key"),
        (frame("energy=-7,5"), "energy is not one number"),
    ],
)
def test_labels_that_cannot_be_used_get_a_warning(text, words, tmp_path, caplog):
    system = read(tmp_path, "a.xyz", text)
    assert (system.energies, system.forces, system.label_keys) == (None, None, {})
    assert words in caplog.text


def test_a_file_without_labels_says_so(tmp_path, capsys):
    read(tmp_path, "a.xyz", frame("", ()))
    assert capsys.readouterr().err.endswith("a.xyz: 1 structure; no labels\n")


@pytest.mark.parametrize(
    "key",
    [
        'stress="1 2 3 4 5 6"',
        'REF_stress="1 6 5 6 2 4 5 4 3"',
        'virial="-64 -128 -192 -256 -320 -384"',
    ],
)
def test_a_stress_is_read_and_leaves_the_workload_the_same(key, tmp_path):
    read(tmp_path, "a.xyz", frame(f"energy=-7.5 {key}")).save(tmp_path / "saved.npz")
    system = Workload.load(tmp_path / "saved.npz")
    np.testing.assert_allclose(system.stresses, [STRESS], rtol=1e-14)
    assert system.label_keys["stress"] == key.partition("=")[0]
    assert system.hash == read(tmp_path, "a.xyz", frame()).hash


def test_a_doubtful_stress_is_left_out_until_its_key_is_given(tmp_path, capsys):
    text = frame('energy=-7.5 stress="0 0 0 0 0 0" REF_stress="1 2 3 4 5 6"')
    assert read(tmp_path, "a.xyz", text).stresses is None
    assert "stress or REF_stress: give system.stress_key" in capsys.readouterr().err
    assert read(tmp_path, "a.xyz", text, stress_key="REF_stress").stresses.tolist() == [STRESS]


def test_labels_in_ase_s_own_formats(tmp_path):
    atoms = Atoms("OH", [[0, 0, 0], [1, 0, 0]], info={"REF_energy": -7.5, "tags": {"a": 1}})
    atoms.calc = SinglePointCalculator(atoms, forces=FORCES, energies=[-7, -0.5])
    ase.io.write(tmp_path / "a.traj", atoms)
    system = workload("file", path=tmp_path / "a.traj")
    assert (system.energies.tolist(), system.forces.tolist()) == ([-7.5], FORCES)


def test_the_loop_trains_on_the_labels_that_were_read(tmp_path):
    system = read(tmp_path, "a.xyz", frame("REF_energy=-2000", ["REF_forces"]))
    record = run_job(job(tmp_path, "train_loop", system, task_keys={"steps": 2}))
    assert record["metrics"]["first_loss"] == pytest.approx(1000**2, rel=0.01)
