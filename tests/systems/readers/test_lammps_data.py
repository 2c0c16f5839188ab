import numpy as np
import pytest
from saved_files import read, symbols

from forcebench.errors import InputError

HEADER = "title\n\n2 atoms\n2 atom types\n1 ellipsoids\n0 5 xlo xhi\n0 5 ylo yhi\n0 5 zlo zhi\n"
ROWS = {
    "atomic": "{kind} {xyz}",
    "charge": "{kind} -0.8 {xyz}",
    "molecular": "7 {kind} {xyz}",
    "full": "7 {kind} -0.8 {xyz}",
    "sphere": "{kind} 1.5 2.5 {xyz}",
    "spin": "{kind} {xyz} 0.0 0.0 1.0 2.2",
    "ellipsoid": "{kind} 0 2.5 {xyz}",
    "dipole": "{kind} 0.1 {xyz} 0.0 0.0 1.0",
    "hybrid sphere dipole": "{kind} {xyz} 1.5 2.5 0.1 0.0 0.0 1.0",
}


def data(title, row, flags=""):
    rows = [
        f"{kind} {row.format(kind=kind, xyz=xyz)} {flags} # an atom\n"
        for kind, xyz in ((2, "2.0 1.5 1.25"), (1, "1.0 1.5 1.25"))
    ]
    return f"{HEADER}\n{title}\n\n{''.join(rows)}\nVelocities\n\n1 0 0 0 0 0 0\n2 0 0 0 0 0 0\n"


@pytest.mark.parametrize("flags", ["", "0 0 1"])
@pytest.mark.parametrize("style", ROWS)
def test_each_atom_style(style, flags, tmp_path):
    system = read(
        tmp_path, "a.data", data(f"Atoms # {style}", ROWS[style], flags), type_map=["O", "H"]
    )
    z = 6.25 if flags and "hybrid" not in style else 1.25
    assert symbols(system) == "O H"
    np.testing.assert_allclose(system.base[0].positions, [[1, 1.5, z], [2, 1.5, z]])


@pytest.mark.parametrize("style", list(ROWS)[:6])
def test_a_style_that_is_not_named_but_alone_fits(style, tmp_path):
    system = read(tmp_path, "a.data", data("Atoms", ROWS[style]), type_map=["O", "H"])
    np.testing.assert_allclose(system.base[0].positions, [[1, 1.5, 1.25], [2, 1.5, 1.25]])


@pytest.mark.parametrize(
    ("title", "row", "words"),
    [
        ("Atoms", "{kind} 1 {xyz}", "`Atoms # charge` or `Atoms # molecular`"),
        ("Atoms", "{kind} 1 2.5 {xyz}", "`Atoms # full` or `Atoms # sphere`"),
        ("Atoms # full", ROWS["atomic"], "5 columns, do not fit the style full"),
    ],
)
def test_a_style_in_doubt_is_asked_for(title, row, words, tmp_path):
    with pytest.raises(InputError, match=words):
        read(tmp_path, "a.data", data(title, row), type_map=["O", "H"])


def test_a_header_that_counts_too_few_atoms_is_refused(tmp_path):
    with pytest.raises(InputError, match="says 1 atoms, but it lists 2"):
        read(tmp_path, "a.data", data("Atoms", ROWS["atomic"]).replace("2 atoms", "1 atoms"))


def test_a_box_that_lacks_a_side_is_refused(tmp_path):
    with pytest.raises(InputError, match="lacks a line of the box"):
        read(tmp_path, "a.data", data("Atoms", ROWS["atomic"]).replace("0 5 zlo zhi\n", ""))
