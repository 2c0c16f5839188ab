"""Files as people save them give the same structures as clean ones, or say what they lack."""

import gzip
import re

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.io import ulm
from ase.io.trajectory import write_atoms
from saved_files import read
from tiny_structures import public_file
from toy_potential import job, workload

from forcebench.errors import InputError
from forcebench.runner.cells import plan
from forcebench.runner.overrides import parse_jobs
from forcebench.systems import build_workload
from forcebench.worker.cell import run_job

CELL = [[6.0, 0, 0], [0, 7.0, 0], [0, 0, 8.0]]
POSITIONS = [[0.5, 0.5, 0.5], [2.0, 0.75, 1.0], [3.5, 2.25, 4.0]]
SILICA = Atoms("SiCoO", POSITIONS, cell=CELL, pbc=True)
FORMATS = {
    "a.xyz": {},
    "a.cif": {},
    "a.pdb": {},
    "a.gro": {},
    "POSCAR": {},
    "XDATCAR": {},
    "a.lmp": {"format": "lammps-data", "masses": True},
}
DUMP = "ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n2\nITEM: BOX BOUNDS pp pp ff\n0 5\n0 5\n0 9\n"
DUMP += "ITEM: ATOMS id type x y z\n2 2 1 0 0\n1 1 0 0 0\n"


def clean_text(folder, name):
    ase.io.write(folder / name, SILICA, **FORMATS[name])
    return (folder / name).read_text()


def recased(text, case):
    return re.sub(r"\b(Si|Co)\b", lambda symbol: case(symbol[0]), text)


SAVED = {
    "crlf": lambda name, text: (name, text.replace("\n", "\r\n")),
    "byte-order mark": lambda name, text: (name, "\ufeff" + text),
    "blank lines": lambda name, text: (name, text + "\n  \n\n"),
    "no last newline": lambda name, text: (name, text.rstrip()),
    "pasted": lambda name, text: (name, text.replace(" ", "\xa0")),
    "tabs": lambda name, text: (
        name,
        text if name in ("a.pdb", "a.gro") else re.sub(r"(?<=\d) +(?=\d)", "\t", text),
    ),
    "upper symbols": lambda name, text: (name, recased(text, str.upper)),
    "lower symbols": lambda name, text: (name, recased(text, str.lower)),
    "other case": lambda name, text: (name.swapcase(), text),
    "fortran": lambda name, text: (name, re.sub(r"(?<=\.\d{3})0000\b", "D+00", text)),
    "gzip": lambda name, text: (f"{name}.GZ", gzip.compress(text.encode())),
    "accents": lambda name, text: (f"mes données @1 {name}", text),
}


@pytest.mark.parametrize("way", SAVED)
@pytest.mark.parametrize("name", FORMATS)
def test_every_way_of_saving_gives_the_same_structure(name, way, tmp_path):
    # In a .gro file SI may be sulphur, until the elements are listed.
    keys = {"type_map": ["Si", "Co", "O"]} if name == "a.gro" and "symbols" in way else {}
    (frame,) = read(tmp_path, *SAVED[way](name, clean_text(tmp_path, name)), **keys).base
    assert (frame.numbers.tolist(), frame.pbc.all()) == ([14, 27, 8], True)
    np.testing.assert_allclose(frame.positions, POSITIONS, atol=1e-9)
    np.testing.assert_allclose(frame.cell, CELL, atol=1e-9)


@pytest.mark.parametrize("name", [*FORMATS, "a.dump"])
def test_a_file_that_stops_in_its_last_atom_is_refused(name, tmp_path):
    lines = (DUMP if name == "a.dump" else clean_text(tmp_path, name)).splitlines()
    last = max(n for n, line in enumerate(lines) if len(line.split()) >= 3)
    text = "\n".join([*lines[:last], lines[last][: len(lines[last]) // 2]])
    with pytest.raises(InputError, match=rf"{name}.*(cut off|Wrong number|incomplete)"):
        read(tmp_path, name, text, type_map=["O", "H", "C"])


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("name", ["a.xyz", "a.lmp"])
def test_text_that_is_not_utf_8_is_named(name, encoding, tmp_path):
    with pytest.raises(InputError, match="is UTF-16 text: save it as UTF-8"):
        read(tmp_path, name, f"\ufeff{clean_text(tmp_path, name)}".encode(encoding))


def test_damage_that_would_change_a_structure_is_placed(tmp_path):
    with pytest.raises(InputError, match=r"BOX BOUNDS .* not 'pp pp p'"):
        read(tmp_path, "a.dump", DUMP.replace("pp pp ff", "pp pp p"), type_map=["O", "H"])
    with pytest.raises(InputError, match="line 2 must start with ATOM"):
        read(tmp_path, "a.pdb", pdb_atom(" N", 0) + " " + pdb_atom(" C", 2))


def test_a_gzip_file_that_is_cut_off_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"a\.xyz\.gz.*ended before"):
        read(tmp_path, "a.xyz.gz", gzip.compress(clean_text(tmp_path, "a.xyz").encode())[:-12])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.dump", DUMP),
        ("a.xyz", "2\nAtoms. Timestep: 0\n1 0 0 0\n2 1 0 0\n"),
        ("POSCAR", "water\n1\n5 0 0\n0 5 0\n0 0 5\n1 1\nCartesian\n0 0 0\n1 0 0\n"),
        (
            "data.water",
            "title\n2 atoms\n2 atom types\n0 5 xlo xhi\n0 5 ylo yhi\n0 5 zlo zhi\n\n"
            "Masses\n\n1 14.027\n2 15.035\n\nAtoms # real\n\n1 1 0 0 0\n2 2 1 0 0\n",
        ),
    ],
)
def test_numbered_types_are_asked_for_and_never_guessed(name, text, tmp_path):
    with pytest.raises(InputError, match=r"types \(1, 2\).*system\.type_map=\[O,H\]"):
        read(tmp_path, name, text)
    with pytest.raises(InputError, match="no element for type 2"):
        read(tmp_path, name, text, type_map=["O"])
    for type_map in (["O", "h"], {2: "H", 1: "O"}):
        assert read(tmp_path, name, text, type_map=type_map).base[0].numbers.tolist() == [8, 1]


def test_a_cell_in_words_is_asked_for(tmp_path):
    text = "1\n box: 20 20 21.5\nO 0 0 0\n"
    with pytest.raises(InputError, match=r"system\.cell=.*system\.pbc=false"):
        read(tmp_path, "a.xyz", text)
    assert not read(tmp_path, "a.xyz", text, pbc=False).base[0].pbc.any()
    for cell in ([20, 20, 21.5], [20, 20, 21.5, 90, 90, 90], np.diag([20, 20, 21.5]).tolist()):
        (frame,) = read(tmp_path, "a.xyz", text, cell=cell, pbc=[True, True, False]).base
        np.testing.assert_allclose(frame.cell, np.diag([20, 20, 21.5]), atol=1e-12)
        assert frame.pbc.tolist() == [True, True, False]


def pdb_atom(name, x, location=" "):
    return f"ATOM      1 {name:<4}{location}ALA A   1    {x:8.3f}   0.000   0.000\n"


def test_a_pdb_trajectory_keeps_its_cell_and_its_carbons(tmp_path):
    atoms = (
        pdb_atom(" CA", 0) + pdb_atom("HD11", 1) + pdb_atom(" N", 2, "A") + pdb_atom(" N", 2, "B")
    )
    cell = "CRYST1    9.000    9.000    9.000  90.00  90.00  90.00 P 1\n"
    text = cell + f"MODEL        1\n{atoms}ENDMDL\n" * 2 + "END\n"
    frames = read(tmp_path, "a.pdb", text).base
    assert [(f.numbers.tolist(), f.pbc.all()) for f in frames] == [([6, 1, 7], True)] * 2
    assert not read(tmp_path, "a.pdb", text.replace("9.000", "1.000")).base[0].pbc.any()
    with pytest.raises(InputError, match=r"frame 1.*cut off"):
        read(tmp_path, "a.pdb", text.removesuffix("ENDMDL\nEND\n"))
    with pytest.raises(InputError, match="line 1 needs its chemical element"):
        read(tmp_path, "a.pdb", pdb_atom("CA", 0))


@pytest.mark.parametrize(
    ("name", "residue", "number"),
    [
        (" NA", "NA", 11),
        (" Cl-", "Cl-", 17),
        ("  Si", "MOL", 14),
        ("FE", "HEM", 26),
        (" NA", "HEM", 7),
        (" CLA", "CLA", None),
    ],
)
def test_a_pdb_atom_without_its_element_column(name, residue, number, tmp_path):
    text = pdb_atom(name, 0).replace("ALA", f"{residue:>3}") + pdb_atom(" CA", 2)
    if number:
        assert read(tmp_path, "a.pdb", text).base[0].numbers.tolist() == [number, 6]
    else:
        with pytest.raises(InputError, match="line 1 needs its chemical element"):
            read(tmp_path, "a.pdb", text)


def test_lammps_type_labels_count_only_if_they_are_elements(tmp_path):
    text = (
        "title\n2 atoms\n2 atom types\n0 5 xlo xhi\n0 5 ylo yhi\n0 5 zlo zhi\n\n"
        "Atom Type Labels\n\n1 O\n2 H\n\nAtoms\n\n2 H 1 0 0\n1 O 0 0 0\n"
    )
    assert read(tmp_path, "a.lmp", text).base[0].numbers.tolist() == [8, 1]
    text = text.replace(" O", " OW")
    with pytest.raises(InputError, match="type_map"):
        read(tmp_path, "a.lmp", text)
    assert read(tmp_path, "a.lmp", text, type_map=["S", "H"]).base[0].numbers.tolist() == [16, 1]


def test_a_dump_s_masses_name_elements_and_its_forces_are_no_labels(tmp_path):
    text = DUMP.replace(
        "x y z\n2 2 1 0 0\n1 1 0 0 0",
        "mass x y z fx fy fz\n2 2 1.008 1 0 0 1 0 0\n1 1 15.999 0 0 0 -1 0 0",
    )
    system = read(tmp_path, "a.dump", text)
    assert (system.base[0].numbers.tolist(), system.energies) == ([8, 1], None)
    with pytest.raises(InputError, match="type_map"):
        read(tmp_path, "a.dump", text.replace("15.999", "14.027"))


def test_cells_and_atoms_survive_less_usual_forms(tmp_path):
    ase.io.write(tmp_path / "b.xyz", [SILICA, SILICA], vec_cell=True)
    aims = "\ufeff" + "".join(f"atom {x} {y} {z} O\n" for x, y, z in POSITIONS)
    header = "Si Co O\n1\n6 0 0\n0 7 0\n0 0 8\nSi Co O\n1 1 1 ! 3 atoms\n"
    steps = header + "\n0 0 0\n.5 0 0\n0 .5 0\n" * 3
    np.testing.assert_allclose(
        workload("file", path=tmp_path / "b.xyz", frames=0).base[0].cell, CELL
    )
    assert read(tmp_path, "geometry.in", aims).atoms == 3
    assert read(tmp_path, "XDATCAR", steps).atoms == 9
    assert read(tmp_path, "XDATCAR", steps[:-8], frames=":-1").atoms == 6


def test_a_cif_label_that_is_no_element_is_not_guessed(tmp_path):
    text = clean_text(tmp_path, "a.cif").replace("_type_symbol", "_note").replace("Si1", "Wat1")
    with pytest.raises(InputError, match="Wat1 names no element"):
        read(tmp_path, "a.cif", text)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, [1, 2, 3, 4, 5]),
        ({"frames": 1}, [2]),
        ({"frames": -1}, [5]),
        ({"frames": "1::2"}, [2, 4]),
        ({"frames": "-2:"}, [4, 5]),
        ({"frames": [3, 0, 3]}, [4, 1, 4]),
        ({"structures": 2}, [1, 2]),
        ({"frames": ":2", "structures": 5}, [1, 2, 1, 2, 1]),
    ],
)
def test_frames_are_selected_and_batched_across_blank_lines(keys, expected, tmp_path):
    text = "\n".join(f"1\n\n{symbol} 0 0 0\n" for symbol in ["H", "He", "Li", "Be", "B"])
    assert [frame.numbers[0] for frame in read(tmp_path, "a.xyz", text, **keys).base] == expected


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"frames": 2}, "outside its 2 frames"),
        ({"frames": -3}, "outside its 2 frames"),
        ({"frames": "5:"}, "none of its 2 frames"),
        ({"frames": "::0"}, "must be an index"),
        ({"cell": [1, 2]}, "three lengths"),
        ({"cell": [5, 5, 0]}, "singular"),
        ({"pbc": True}, "has no cell"),
        ({"pbc": "xy"}, "true, false or"),
        ({"type_map": ["O", "Hx"]}, "'Hx' is no chemical element"),
        ({"format": "word"}, "ASE's formats"),
        ({"structures": 10**9}, "the limit is 2,000,000"),
        ({"cell": [5, 5, 5], "repeat": [200, 200, 200]}, "the limit is 2,000,000"),
    ],
)
def test_a_bad_key_is_named(keys, words, tmp_path):
    with pytest.raises(InputError, match=words):
        read(tmp_path, "a.xyz", "1\n\nH 0 0 0\n" * 2, **keys)


def test_good_frames_of_a_run_that_was_killed_can_be_used(tmp_path):
    text = "1\n\nH 0 0 0\n2\n\nH 0 0 0\n"
    with pytest.raises(InputError, match=r"frame 1: it is cut off after 1 of 2 atoms.*line 4"):
        read(tmp_path, "a.xyz", text)
    assert len(read(tmp_path, "a.xyz", text, frames=":-1").base) == 1


@pytest.mark.parametrize("pbc", ["[true,true,false]", "[false,false,true]"])
def test_slabs_and_wires_run_except_in_pme(pbc, tmp_path):
    clean_text(tmp_path, "a.xyz")
    keys = ["system=file", f"system.path={tmp_path / 'a.xyz'}", f"system.pbc={pbc}"]
    for cell in plan(parse_jobs([*keys, "model=mace_small,pme_small"], multirun=True)):
        request = job(tmp_path, system=build_workload(cell.config["system"], 0))
        request["config"]["model"] = cell.config["model"]
        record = run_job(request)
        assert record["status"] == ("ok" if "mace" in cell.name else "unsupported")
        assert cell.declared.expected(record["status"], record["reason"]) == record["status"]


@pytest.mark.parametrize("suffix", [".traj", ".db"])
def test_ase_s_own_formats_are_read(suffix, tmp_path):
    ase.io.write(tmp_path / f"a{suffix}", [SILICA, SILICA * (2, 1, 1)])
    assert workload("file", path=tmp_path / f"a{suffix}", frames=1).atoms == 6


def test_a_binary_file_that_ase_does_not_mark_as_one_is_not_cleaned_as_text(tmp_path):
    with ulm.open(tmp_path / "a.gpw", "w", tag="GPAW") as file:
        write_atoms(file.child("atoms"), SILICA)
        file.child("wave_functions").write(fermi_levels=np.zeros(1))
        file.child("results").write(energy=-1.0)
        file.write(version=3)
    (frame,) = workload("file", path=tmp_path / "a.gpw").base
    assert frame.positions.tolist() == POSITIONS


@pytest.mark.parametrize("binary", [False, True])
def test_deepmd_folders_give_structures_and_labels(binary, tmp_path):
    system = tmp_path / "data/water"
    folder = system / "set.000" if binary else system
    folder.mkdir(parents=True)
    (system / "type.raw").write_bytes(b"\xef\xbb\xbf1 0\r\n0\r\n")
    coordinates = np.array([POSITIONS, np.add(POSITIONS, 0.5)]).reshape(2, 9)
    arrays = {"coord": coordinates, "force": -coordinates, "energy": np.array([-1.0, -2.0])}

    def save(name, values):
        np.save(folder / name, values) if binary else np.savetxt(folder / f"{name}.raw", values)

    for name, values in arrays.items():
        save(name, values)
    with pytest.raises(InputError, match="neither a box nor a nopbc"):
        workload("file", path=tmp_path)
    save("box", np.tile(np.ravel(CELL), (2, 1)))
    with pytest.raises(InputError, match="from type 0"):
        workload("file", path=tmp_path)
    (system / "type_map.raw").write_text("H\nO\n")
    loaded = workload("file", path=tmp_path, frames=1)
    assert (loaded.base[0].numbers.tolist(), loaded.energies.tolist()) == ([8, 1, 1], [-2.0])
    np.testing.assert_array_equal(loaded.forces, -loaded.base[0].positions)
    np.testing.assert_array_equal(loaded.base[0].cell, CELL)
    save("force", -coordinates[:1])
    with pytest.raises(InputError, match=r"force\.(raw|npy) is missing, cut off"):
        workload("file", path=tmp_path)


@pytest.mark.parametrize(
    ("name", "lacks", "frames", "atoms", "volume"),
    [
        ("torchpme_coulomb_test_frames.xyz", {}, 3, 8, 8.46**3),
        ("nist_spce_cubic1.xyz", {"cell": [20, 20, 20]}, 1, 300, 8000),
        ("sevennet_hfo2.extxyz", {}, 2, 12, 131.5550),
        ("vesin_carbon.xyz", {}, 1, 4, 34.2491),
        ("vesin_water.xyz", {}, 1, 51, 0),
        ("chgnet_LiMnO2.cif", {}, 1, 8, 77.54484),
        ("torchmdnet_alanine_dipeptide.pdb", {}, 1, 22, 0),
        ("torchmdnet_alanine_explicit.pdb", {}, 1, 2269, 32.853 * 32.862 * 31.855),
        ("deepmd_water.lmp", {"type_map": ["O", "H"]}, 1, 192, 12.4447**3),
        ("dpdata_h2o_raw", {"type_map": ["O", "H"]}, 3, 6, 1000),
    ],
)
def test_a_public_file_is_read_or_asks_for_what_it_lacks(
    name, lacks, frames, atoms, volume, tmp_path
):
    path = public_file(name)
    for key in lacks:
        with pytest.raises(InputError, match=rf"{name}.*system\.{key}="):
            workload("file", path=path)
    system = workload("file", path=path, **lacks)
    base, cell = system.base, job(tmp_path, system=system)
    assert run_job(cell)["status"] == "ok"
    assert (len(base), len(base[0].numbers)) == (frames, atoms)
    assert np.linalg.det(base[0].cell) == pytest.approx(volume, rel=1e-4)


@pytest.mark.parametrize("case", [str.upper, str.lower])
@pytest.mark.parametrize("format", ["gen", "cfg", "magres", "runnerdata", "sdf"])
def test_symbols_in_any_case_in_the_formats_that_go_to_ase(format, case, tmp_path):
    ase.io.write(tmp_path / "a", SILICA, format=format)
    text = recased((tmp_path / "a").read_text(), case)
    assert read(tmp_path, "a", text, format=format).base[0].numbers.tolist() == [14, 27, 8]


def test_models_without_endmdl_and_a_residue_whose_first_location_is_b(tmp_path):
    model = "MODEL        1\n" + pdb_atom(" N", 0, "B") + pdb_atom(" N", 1, "C") + pdb_atom(" C", 2)
    frames = read(tmp_path, "a.pdb", model * 2 + "END\n").base
    assert [frame.positions[:, 0].tolist() for frame in frames] == [[0, 2]] * 2


def test_an_xdatcar_in_cartesian_coordinates(tmp_path):
    text = "H\n1\n6 0 0\n0 7 0\n0 0 8\nH\n1\n" + "Cartesian configuration= 1\n1 2 3\n" * 2
    assert read(tmp_path, "XDATCAR", text).base[1].positions.tolist() == [[1, 2, 3]]


def test_a_poscar_with_more_atoms_than_it_counts_is_refused(tmp_path):
    text = clean_text(tmp_path, "POSCAR")
    assert read(tmp_path, "POSCAR", text + "\n" + "0.1 0.0 0.0\n" * 3).atoms == 3  # velocities
    with pytest.raises(InputError, match="add up to 3 atoms, but it lists more"):
        read(tmp_path, "POSCAR", text + "0.1 0.0 0.0\n")
