"""A unit that a file states is converted, and one that is unknown or left open is refused."""

import ase.db
import ase.io
import numpy as np
import pytest
from ase import Atoms
from saved_files import read
from toy_potential import workload

from forcebench.errors import InputError
from forcebench.systems.units import size_of

BOHR, HARTREE, KCAL, GPA = 0.52917721, 27.211386, 0.04336410, 1 / 160.21766


@pytest.mark.parametrize(
    ("kind", "size", "spellings"),
    [
        ("length", 1, ["Angstrom", "Å", "\N{ANGSTROM SIGN}", "Ang.", "A", "angstroms"]),
        ("length", BOHR, ["Bohr", "a.u.", "atomic_unit", "AU"]),
        ("energy", HARTREE, ["Ha", "hartrees", "Eh", "au", "2 Ry"]),
        ("energy", KCAL, ["kcal/mol", "kcal_mol", "kcal mol^-1", "kilocalorie_per_mole"]),
        ("energy", 1e-3, ["meV", "1e-3 eV"]),
        ("forces", HARTREE / BOHR, ["hartree/bohr", "a.u.", "Ha Bohr-1", "au/bohr"]),
        ("forces", KCAL / 41.84, ["kJ/mol/nm", "kJ/(mol*nm)", "kilojoule / mole / nanometer"]),
        ("stress", GPA, ["GPa", "10 kbar", "10000 bar"]),
        ("stress", 1, ["eV/Å³", "eV/Ang**3", "ev/a^3", "eV_per_A3"]),
        ("energy", None, ["eV/atom", "Bohr", "K", "", "27.2", "eV/Å", "eV/mol"]),
        ("forces", None, ["eV", "eV/Å^2", "eV/Å^3", "nN"]),
        ("stress", None, ["eV/Å", "eV/Å^2", "N/m"]),
    ],
)
def test_the_size_of_a_unit(kind, size, spellings):
    assert [size_of(one, kind) for one in spellings] == pytest.approx([size] * len(spellings))


def frame(comment, forces="forces"):
    return (
        f'2\nLattice="8 0 0 0 8 0 0 0 8" Properties=species:S:1:pos:R:3:{forces}:R:3 {comment}\n'
        "O 0 0 0 1 0 0\nH 2 0 0 -1 0 0\n"
    )


def sizes(system):
    """By how much the numbers of `frame` have grown: lengths, the energy and the forces."""
    assert system.base[0].cell[0, 0] == pytest.approx(4 * system.base[0].positions[1, 0])
    return system.base[0].positions[1, 0] / 2, system.energies[0], system.forces[0, 0]


ATOMIC = BOHR, HARTREE, HARTREE / BOHR


@pytest.mark.parametrize(
    ("comment", "expected"),
    [
        ("length_unit=Bohr energy_unit=eV force_unit=eV/Angstrom", (BOHR, 1, 1)),
        ("energy-unit=hartree force-unit=hartree/bohr", (1, HARTREE, HARTREE / BOHR)),
        ('EnergyUnits="kcal/mol" unit_of_length=A', (1, KCAL, KCAL)),
        ("units=atomic", ATOMIC),
        ("UNITS=real", (1, KCAL, KCAL)),
        ('units="Hartree, Bohr"', ATOMIC),
        ('units="energy: Ha, pos: Bohr, dipole: Debye"', ATOMIC),
        (r'units="_JSON {\"energy\": \"Ha\", \"length\": \"Bohr\"}"', ATOMIC),
        ("Hartree length_unit=Bohr", ATOMIC),
        ("coordinates in Bohr, energy (a.u.)", ATOMIC),
        ('comment="positions are in nm, energy in eV."', (10, 1, 0.1)),
        ("positions{atomic_unit} cell{atomic_unit} energy_unit=Ha", ATOMIC),
        # These say nothing about the positions or the labels.
        ("eV time_unit=fs fermi_energy_unit=Ry unit_cell=primitive unit=3", (1, 1, 1)),
        ("distance=3 distance_unit=Bohr at 1.4 bohr", (1, 1, 1)),
        ("geometry: Au cluster of 5 nm, converted from Bohr", (1, 1, 1)),
        ("Niels Bohr Institute length_unit=Angstrom", (1, 1, 1)),
    ],
)
def test_the_units_in_a_comment(comment, expected, tmp_path):
    assert sizes(read(tmp_path, "a.xyz", frame(f"energy=1 {comment}"))) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("comment", "forces", "expected"),
    [
        ("energy_hartree=1", "forces_au", (1, HARTREE, HARTREE / BOHR)),
        ("energy[kcal/mol]=1", "forces_eV", (1, KCAL, 1)),
        ("energy=1 energy_Ha=0.03675", "forces", (1, 1, 1)),
        ('REF_energy="1 Ha" REF_forces_unit=meV/A', "REF_forces", (1, HARTREE, 1e-3)),
        ("energy=1", "gradient", (1, 1, -1)),
    ],
)
def test_what_a_label_s_name_says(comment, forces, expected, tmp_path):
    assert sizes(read(tmp_path, "a.xyz", frame(comment, forces))) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("comment", "size"),
    [
        ('stress="1 1 1 0 0 0" stress_unit=GPa', GPA),
        ('stress_kbar="1 1 1 0 0 0"', GPA / 10),
        ('stress="1 1 1 0 0 0" GPa', GPA),
        ('stress="1 1 1 0 0 0" pressure=1 pressure_unit=GPa', 1),
        ('stress="1 1 1 0 0 0" units=au', HARTREE / BOHR**3),
        ('virial="-512 -512 -512 0 0 0" units=au', HARTREE / BOHR**3),
        ('virial="-512 -512 -512 0 0 0" stress_unit=GPa', 1),
    ],
)
def test_the_unit_of_a_stress(comment, size, tmp_path):
    system = read(tmp_path, "a.xyz", frame(f"energy=1 {comment}"))
    np.testing.assert_allclose(system.stresses, [size * np.eye(3)], rtol=1e-6)


@pytest.mark.parametrize(
    ("comment", "words"),
    [
        ("length_unit=furlong", "'furlong', which is not a known unit of length"),
        ("energy_unit=eV/atom", "not a known unit of energy"),
        ("force_unit=nN", "not a known unit of forces"),
        ('stress="1 1 1 0 0 0" stress_unit=psi', "not a known unit of stress"),
        ("units=lj", "'lj' is not known"),
        ("energy_unit=hartree", "none for forces: add forces_unit="),
        ("length_unit=Bohr", "none for energy: add energy_unit="),
        ("cell_unit=Bohr", "its cell only"),
        ("length_unit=Bohr pos_unit=nm", "both Bohr and nm"),
        ("water (bohr)", "add length_unit=Bohr or length_unit=Angstrom"),
    ],
)
def test_a_unit_that_is_unknown_or_open_is_refused(comment, words, tmp_path):
    with pytest.raises(InputError, match=words):
        read(tmp_path, "a.xyz", frame(f"energy=1 {comment}"))


def test_each_frame_has_its_own_units_and_a_given_cell_is_in_angstrom(tmp_path, capsys):
    text = frame("energy=1 units=atomic") + frame("energy=1 units=metal")
    system = read(tmp_path, "a.xyz", text, cell=[9, 9, 9])
    assert [*system.energies, system.base[0].cell[0, 0]] == pytest.approx([HARTREE, 1, 9])
    assert "converted from atomic" in capsys.readouterr().err
    with pytest.raises(InputError, match="frame 1: it states no units, but other frames are in"):
        read(tmp_path, "a.xyz", text.replace("units=metal", ""))


DIMER = Atoms("OH", [[0, 0, 0], [2, 0, 0]], cell=[8, 8, 8], pbc=True)
LABELS = {"energy": np.array([1.0]), "forces": np.array([[1.0, 0, 0], [-1, 0, 0]])}


@pytest.mark.parametrize("name", ["a.db", "a.json"])
def test_the_data_of_a_database_in_schnetpack_s_units(name, tmp_path):
    database = ase.db.connect(tmp_path / name)
    database.write(DIMER, data=LABELS)
    assert sizes(workload("file", path=tmp_path / name)) == (1, 1, 1)
    units = {"energy": "Ha", "forces": "kcal/mol/Ang", "dipole": "Debye"}
    database.metadata = {"_distance_unit": "Bohr", "_property_unit_dict": units}
    assert sizes(workload("file", path=tmp_path / name)) == pytest.approx((BOHR, HARTREE, KCAL))


def test_a_row_with_two_energies_is_a_question(tmp_path):
    (tmp_path / "a.xyz").write_text(frame("energy=5"))
    ase.db.connect(tmp_path / "a.db").write(ase.io.read(tmp_path / "a.xyz"), data=LABELS)
    with pytest.raises(InputError, match="data_energy or energy"):
        workload("file", path=tmp_path / "a.db")
    assert workload("file", path=tmp_path / "a.db", energy_key="data_energy").energies == [1]


def test_labels_and_units_in_a_trajectory_s_info(tmp_path):
    info = LABELS | {"units": {"energy": "Ha", "length": "Bohr"}}
    ase.io.write(tmp_path / "a.traj", Atoms(DIMER, info=info))
    assert sizes(workload("file", path=tmp_path / "a.traj")) == pytest.approx(ATOMIC)


DATA = (
    "via write_data, units = {}\n2 atoms\n2 atom types\n0 8 xlo xhi\n0 8 ylo yhi\n0 8 zlo zhi\n\n"
    "Masses\n\n1 {}\n2 {}\n\nAtoms # atomic\n\n1 1 0 0 0\n2 2 2 0 0\n"
)


@pytest.mark.parametrize(
    ("name", "text", "length"),
    [
        ("a.lmp", DATA.format("real", 16, 1), 1),
        ("a.lmp", DATA.format("electron", 15.999, 1.008), BOHR),
        ("a.lmp", DATA.format("nano", 2.65670e-5, 1.67382e-6), 10),
        ("a.gjf", "# HF/STO-3G Units=Bohr\n\ntitle\n\n0 2\nO 0. 0. 0.\nH 2. 0. 0.\n\n", BOHR),
        ("a.gjf", "# HF/STO-3G\n\nno units=au\n\n0 2\nO 0. 0. 0.\nH 2. 0. 0.\n\n", 1),
        ("a.nwi", "geometry units au\n O 0.0 0.0 0.0\n H 2.0 0.0 0.0\nend\n\n", BOHR),
        ("coord", "$coord\n0 0 0 o\n2 0 0 h\n$end\n", BOHR),
        ("coord", "$coord angs\n0 0 0 o\n2 0 0 h\n$end\n", 1),
        (
            "a.cfg",
            "Number of particles = 2\nA = 2.0 Angstrom\nH0(1,1) = 8 A\nH0(2,2) = 8 A\n"
            "H0(3,3) = 8 A\n.NO_VELOCITY.\nentry_count = 3\n16\nO\n0 0 0\n1\nH\n0.25 0 0\n",
            2,
        ),
    ],
)
def test_the_unit_of_length_in_other_formats(name, text, length, tmp_path):
    (found,) = read(tmp_path, name, text).base
    assert (found.numbers.tolist(), found.positions[1, 0]) == ([8, 1], pytest.approx(2 * length))


def test_reduced_units_are_refused(tmp_path):
    with pytest.raises(InputError, match="the units 'lj'"):
        read(tmp_path, "a.lmp", DATA.format("lj", 1, 1), type_map=["O", "H"])
