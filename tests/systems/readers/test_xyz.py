import numpy as np
import pytest
from saved_files import read, symbols

from forcebench.errors import InputError

LATTICE = 'Lattice="5 0 0 1 6 0 0 0 7"'
CELL = [[5, 0, 0], [1, 6, 0], [0, 0, 7]]


def commented(folder, comment):
    return read(folder, "a.xyz", f"2\n{comment}\nO 0 0 0\nH 0 0 1\n").base[0]


@pytest.mark.parametrize(
    "comment",
    [
        f"Bob's run {LATTICE}",
        f"Bob's run {LATTICE} from Ann's",
        f"name='tis {LATTICE} x=it's",
        f'a 3" disk [draft {{ {LATTICE}',
        f'title="never closed {LATTICE}',
        f"note= {LATTICE}",
        f"folder=C:\\runs\\ {LATTICE}, step=3",
        f'comment="was Lattice=1" {LATTICE}',
        "LATTICE = '5 0 0 1 6 0 0 0 7'",
        "lattice=[[5, 0, 0], [1, 6, 0], [0, 0, 7]]",
        "Lattice=\u201c5.0D+00 0 0 1 6 0 0 0 .7d1\u201d",
    ],
)
def test_the_cell_survives_the_rest_of_the_comment(comment, tmp_path):
    frame = commented(tmp_path, comment)
    assert (frame.cell.tolist(), frame.pbc.all()) == (CELL, True)


@pytest.mark.parametrize(
    ("value", "pbc"),
    [
        ('"f f f"', [0, 0, 0]),
        ('"t T false"', [1, 1, 0]),
        ("[1,0,1]", [1, 0, 1]),
        ("TTF", [1, 1, 0]),
        ("T T F step=1", [1, 1, 0]),
        (".FALSE.", [0, 0, 0]),
    ],
)
def test_pbc_in_any_spelling(value, pbc, tmp_path):
    assert commented(tmp_path, f"{LATTICE} PBC={value}").pbc.tolist() == pbc


@pytest.mark.parametrize(
    ("comment", "words"),
    [
        (f'{LATTICE} pbc="p p f"', "pbc must be like"),
        ("Lattice=5 0 0 0 5 0 0 0 5", "nine numbers in quotes"),
        (f'{LATTICE} Lattice="9 0 0 0 9 0 0 0 9"', "Lattice twice"),
        ("energy=-1 energy=-2", "energy twice"),
        ("Properties=species:S:1:xyz:R:3", "lack the positions"),
        ("Properties=species:S:1:pos:R:1:pos:R:2", "pos twice"),
        ("Properties=species:S:pos", "Properties must be like"),
    ],
)
def test_a_key_that_cannot_be_read_is_named(comment, words, tmp_path):
    with pytest.raises(InputError, match=words):
        commented(tmp_path, comment)


def test_columns_in_any_order_and_case_with_fortran_s_exponents(tmp_path):
    text = "1\nenergy=-1.5D+01 properties=id:I:1:Pos:r:3:fixed:L:1:Species:S:1:force:R:3\n"
    system = read(tmp_path, "a.xyz", text + "7 1.0D+00 2d0 -.3D1 T fe 1.0D-03 0 0\n")
    assert (symbols(system), system.energies.tolist()) == ("Fe", [-15])
    np.testing.assert_array_equal(system.base[0].positions, [[1, 2, -3]])
    np.testing.assert_array_equal(system.forces, [[1e-3, 0, 0]])


def test_fortran_s_exponents_in_a_format_that_goes_to_ase(tmp_path):
    text = "1 C\nO\n1 1 1.5D+00 0.0D+00 2.5D-01\n"
    assert read(tmp_path, "a.gen", text).base[0].positions.tolist() == [[1.5, 0, 0.25]]


def test_a_typeset_minus_is_read_and_a_decimal_comma_is_placed(tmp_path):
    assert read(tmp_path, "a.xyz", "1\n\nH 0 0 \N{MINUS SIGN}1.5\n").base[0].positions[0, 2] == -1.5
    with pytest.raises(InputError, match=r"line 4 should have numbers .* '0 0 1,5'"):
        read(tmp_path, "a.xyz", "2\n\nH 0 0 0\nH 0 0 1,5\n")


def test_a_column_before_the_positions_is_not_taken_for_x(tmp_path):
    rows = "O 8.0 0.1 0.2 0.3\nH 1.0 1.1 0.2 0.3\n"
    with pytest.raises(InputError, match="say which are the positions"):
        read(tmp_path, "a.xyz", f"2\n\n{rows}")
    system = read(tmp_path, "a.xyz", f"2\nProperties=species:S:1:q:R:1:pos:R:3\n{rows}")
    assert system.base[0].positions[:, 0].tolist() == [0.1, 1.1]


def test_a_cell_that_only_the_first_frame_gives_is_not_lost(tmp_path):
    text = "2\n{}\nO 0 0 0\nH 0 0 1\n" * 2
    with pytest.raises(InputError, match="frame 1: it has no Lattice"):
        read(tmp_path, "a.xyz", text.format(LATTICE, "step 2"))
    frames = read(tmp_path, "a.xyz", text.format(LATTICE, "pbc=F")).base
    assert [frame.pbc.any() for frame in frames] == [True, False]
