"""An element that is inferred agrees with all that the file says, or it is asked for."""

import pytest
from saved_files import read, symbols

from forcebench.errors import InputError

ASKED = None


def check(folder, name, text, expected, **keys):
    if expected is ASKED:
        with pytest.raises(InputError, match=r"system\.type_map="):
            read(folder, name, text, **keys)
    else:
        assert symbols(read(folder, name, text, **keys)) == expected


def sites(residues):
    """From `SOL: OW HW1, NA: NA`."""
    groups = (group.split(":") for group in residues.split(","))
    return [
        (number, residue.strip(), name)
        for number, (residue, names) in enumerate(groups, start=1)
        for name in names.split()
    ]


def gro(residues):
    rows = [
        f"{number:5}{residue:<5}{name:>5}{n + 1:5}{0.2 * n:8.3f}   0.000   0.000\n"
        for n, (number, residue, name) in enumerate(sites(residues))
    ]
    return f"title\n{len(rows)}\n{''.join(rows)} 3 3 3\n"


def g96(residues):
    rows = [
        f"{i} {r} {name} {n + 1} {0.2 * n} 0 0\n" for n, (i, r, name) in enumerate(sites(residues))
    ]
    return f"TITLE\ntitle\nEND\nPOSITION\n{''.join(rows)}END\nBOX\n3 3 3\nEND\n"


def pdb(residues):
    """As force fields' tools write it: no element column, and every short name from column 14."""
    return "".join(
        f"ATOM  {n + 1:5} {name.rjust(len(name) + 1)[-4:]:<4} {residue:<4}A{number:4}    "
        f"{2 * n:8.3f}   0.000   0.000\n"
        for n, (number, residue, name) in enumerate(sites(residues))
    )


WRITERS = {"a.gro": gro, "a.g96": g96, "a.pdb": pdb}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(
    ("residues", "expected"),
    [
        ("SOL: OW HW1 HW2, NA: NA, CL: CL", "O H H Na Cl"),
        ("Na+: Na+, ZN2: ZN, ION: CA, K: K, I: I", "Na Zn Ca K I"),
        ("CYS: N CA HG SG CB 1HB, NGLU: CD HE21, CA: CA", "N C H S C H C H Ca"),
        ("ALA: CA, ALA: CA", "C C"),
        ("HEM: FE NA CHA", "Fe N C"),
        ("MOL: Si1 O1 Cl2 H11 ZN", "Si O Cl H Zn"),
        ("LIG: C1 CL1", ASKED),
        ("LIG: C1 BR", ASKED),
        ("SIO: SI O1", ASKED),
        ("MOL: NA", ASKED),
        ("SOL: CL", ASKED),
        ("SOD: SOD", ASKED),
        ("SOL: OW HW1 HW2 MW", ASKED),
        ("ALA: BB", ASKED),
        ("CLY: st ob", ASKED),
    ],
)
def test_names_in_residues(name, residues, expected, tmp_path):
    check(tmp_path, name, WRITERS[name](residues), expected)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(
    ("type_map", "expected"),
    [
        ({"CL": "Cl", "CA": "Ca"}, "C Cl Cl Ca"),
        ({"LIG/CL1": "Cl", "CL2": "C", "X/CA": "Ca"}, "C Cl C Ca"),
        ({"CL": "Cl"}, ASKED),
        (["C", "Cl", "Ca"], ASKED),
    ],
)
def test_a_map_by_name_settles_what_is_open(name, type_map, expected, tmp_path):
    text = WRITERS[name]("ALA: CA, LIG: CL1 CL2, X: CA")
    check(tmp_path, name, text, expected, type_map=type_map)


def test_the_question_lists_every_open_name(tmp_path):
    words = r"atom 1 .* CL1 in the residue LIG may be C or Cl.*\{CL:ELEMENT,BR:ELEMENT\}"
    with pytest.raises(InputError, match=words):
        read(tmp_path, "a.gro", gro("LIG: C1 CL1 CL2 BR"))
    check(tmp_path, "a.gro", gro("ETH: Oh Ho"), ASKED)


@pytest.mark.parametrize(
    ("masses", "labels", "expected"),
    [
        (["15.9994 # OW", "1.008 # water hydrogen"], "", "O H"),
        (["16", "1"], "", "O H"),
        (["208.98", "65.39 # type 2"], "", "Bi Zn"),
        (["22.99 # SOD", "2.014 # H"], "", "Na H"),
        (["12.011", "40.078"], "CA Ca", "C Ca"),
        (["14.007", "15.999"], "Na Os", "N O"),
        (["1.0", "1.0"], "Fe Ni", "Fe Ni"),
        (["1.0", "1.0"], "", ASKED),
        (["14.02", "1.008"], "", ASKED),
        (["14.0 # CH2", "1.008"], "", ASKED),
        (["16.0 # united atom CH4", "1.008"], "", ASKED),
        (["247.07", "1.008"], "", ASKED),
        (["1.008", "15.999"], "O H", ASKED),
        (["13.019", "1.008"], "Ca H", ASKED),
    ],
)
def test_masses_labels_and_remarks_of_lammps_types(masses, labels, expected, tmp_path):
    text = "title\n2 atoms\n2 atom types\n0 5 xlo xhi\n0 5 ylo yhi\n0 5 zlo zhi\n\n"
    text += "Atom Type Labels\n\n1 {}\n2 {}\n\n".format(*labels.split()) if labels else ""
    text += "Masses\n\n1 {}\n2 {}\n\nAtoms\n\n1 1 0 0 0\n2 2 1 0 0\n".format(*masses)
    check(tmp_path, "a.lmp", text, expected)
    check(tmp_path, "a.lmp", text, "Ar Kr", type_map=["Ar", "Kr"])


@pytest.mark.parametrize(
    ("columns", "first", "second", "expected"),
    [
        ("type element", "1 SI", "2 o", "Si O"),
        ("type element", "1 C", "1 C", "C C"),
        ("type element", "1 C", "2 C", ASKED),
        ("type element mass", "1 C 15.999", "2 C 1.008", "O H"),
        ("type element mass", "1 CA 12.011", "2 NA 14.007", "C N"),
        ("type element mass", "1 O 1.008", "2 H 15.999", ASKED),
        ("type mass", "1 12.011", "1 1.008", ASKED),
        ("type", "Cu", "Zr", "Cu Zr"),
        ("mass", "15.999", "14.027", ASKED),
    ],
)
def test_the_columns_of_a_dump(columns, first, second, expected, tmp_path):
    text = "ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n2\nITEM: BOX BOUNDS pp pp pp\n" + "0 5\n" * 3
    text += f"ITEM: ATOMS {columns} x y z\n{first} 0 0 0\n{second} 1 0 0\n"
    check(tmp_path, "a.dump", text, expected)


@pytest.mark.parametrize(
    ("column", "atoms", "expected"),
    [
        ("", "NA, CL", "Na Cl"),
        ("", "NA, cl, Na, nA, O, H", "Na Cl Na Na O H"),
        ("", "Si, SI, C, H", "Si Si C H"),
        ("", "Cl, C, H, HG", ASKED),
        ("", "Fe2+, O1, D", "Fe O H"),
        ("", "N, CA, C, O", ASKED),
        ("", "Cl, CA", ASKED),
        ("", "OW, HW", ASKED),
        (":masses:R:1", "CA 12.011, CA 40.078", "C Ca"),
        (":Z:I:1", "CA 6, Q 8", "C O"),
        (":Z:I:1", "O 1, H 8", ASKED),
    ],
)
def test_the_species_of_an_xyz_file(column, atoms, expected, tmp_path):
    rows = [f"{atom} {n} 0 0\n" for n, atom in enumerate(atoms.split(","))]
    text = f"{len(rows)}\nProperties=species:S:1{column}:pos:R:3\n{''.join(rows)}"
    check(tmp_path, "a.xyz", text, expected)


@pytest.mark.parametrize(
    ("formula", "labels", "expected"),
    [
        ("?", "Ca1 O1", "Ca O"),
        ("?", "CA1 O1", ASKED),
        ("'Ca O'", "CA1 O1", "Ca O"),
        ("'H2 O'", "Ho1 O1", "H O"),
        ("'C Ca O3'", "CA1 O1", ASKED),
        ("'Si O2'", "T1 O1", ASKED),
        ("'Al O2'", "B1 O1", ASKED),
    ],
)
def test_the_labels_and_the_formula_of_a_cif(formula, labels, expected, tmp_path):
    text = f"data_a\n_chemical_formula_sum {formula}\nloop_\n_atom_site_label\n"
    text += "".join(f"_atom_site_Cartn_{axis}\n" for axis in "xyz")
    check(tmp_path, "a.cif", text + "{} 0 0 0\n{} 1 0 0\n".format(*labels.split()), expected)


@pytest.mark.parametrize(
    ("title", "potentials", "expected"),
    [
        ("O H", "", "O H H"),
        ("OH2", "O H", "O H H"),
        ("water", "O H", "O H H"),
        ("H2O", "", ASKED),
        ("NO", "", ASKED),
        ("H O", "O H", ASKED),
    ],
)
def test_the_title_and_the_potcar_of_an_old_poscar(title, potentials, expected, tmp_path):
    if potentials:
        lines = (f"TITEL  = PAW_PBE {symbol}_h 2001\n" for symbol in potentials.split())
        (tmp_path / "POTCAR").write_text("".join(lines))
    text = f"{title}\n1\n5 0 0\n0 5 0\n0 0 5\n1 2\nCartesian\n0 0 0\n1 0 0\n0 1 0\n"
    check(tmp_path, "POSCAR", text, expected)


@pytest.mark.parametrize(
    ("format", "first", "second", "expected"),
    [
        ("gpumd", 15.999, 1.008, "O H"),
        ("gpumd", 14.027, 1.008, ASKED),
        ("dlp4", "Na", "OW", "Na O"),
        ("dlp4", "NA", "CL", ASKED),
        ("cfg", 12.011, 13.003, "C C"),
        ("cfg", 22.99, 35.45, ASKED),
        ("espresso-in", 132.905, 1.0, "Cs Os"),
        ("espresso-in", 12.011, 15.999, ASKED),
    ],
)
def test_formats_in_which_ase_would_guess(format, first, second, expected, tmp_path):
    text = {
        "gpumd": f"2 10 3.0 0 0 0\n1 1 1 5 5 5\n0 0 0 0 {first}\n1 1 0 0 {second}\n",
        "dlp4": f"title\n0 0 2\n{first} 1\n0 0 0\n{second} 2\n1 0 0\n",
        "cfg": "Number of particles = 2\nH0(1,1) = 5 A\nH0(2,2) = 5 A\nH0(3,3) = 5 A\n"
        f".NO_VELOCITY.\nentry_count = 3\n{first}\nC\n0 0 0\n{second}\nC\n0.5 0 0\n",
        "espresso-in": "&system\nibrav=0, nat=2, ntyp=2\n/\n"
        f"ATOMIC_SPECIES\nCs {first} a.upf\nOs {second} b.upf\n"
        "ATOMIC_POSITIONS angstrom\nCs 0 0 0\nOs 2 0 0\n"
        "CELL_PARAMETERS angstrom\n5 0 0\n0 5 0\n0 0 5\n",
    }
    check(tmp_path, "a", text[format], expected, format=format)
