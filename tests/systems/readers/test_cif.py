import cProfile

import ase.io
import numpy as np
import pytest
from saved_files import read, symbols

from forcebench.errors import InputError


def cif(group, cell, sites):
    names = [f"length_{axis}" for axis in "abc"] + ["angle_alpha", "angle_beta", "angle_gamma"]
    lines = ["data_a", f"_space_group_IT_number {group}"]
    lines += [f"_cell_{name} {value}" for name, value in zip(names, cell, strict=True)]
    columns = ["type_symbol", "fract_x", "fract_y", "fract_z", "occupancy"]
    return "\n".join([*lines, "loop_", *(f"_atom_site_{name}" for name in columns), *sites, ""])


CUBE = [6, 6, 6, 90, 90, 90]


@pytest.mark.parametrize(
    ("group", "cell", "sites", "count"),
    [
        (225, CUBE, ["Na 0 0 0 1", "Cl .5 .5 .5 1", "Na .5 .5 0 1"], 8),
        (194, [3, 3, 5, 90, 90, 120], ["Mg .3333 .6667 .25 1"], 2),
        (14, [5, 6, 7, 90, 101, 90], ["Zr .275 .04 .208 1", "O -.07 .33 1.34 1"], 8),
        (1, CUBE, ["Fe 0 0 0 .3", "Ni 0 0 0 .7", "O .5 0 0 1"], 2),
    ],
)
def test_sites_are_expanded_as_ase_does_it(group, cell, sites, count, tmp_path):
    (frame,) = read(tmp_path, "a.cif", cif(group, cell, sites)).base
    expected = ase.io.read(tmp_path / "a.cif")
    assert (frame.numbers.tolist(), len(expected)) == (expected.numbers.tolist(), count)
    np.testing.assert_allclose(frame.positions, expected.positions, atol=1e-12)


def test_neighbours_in_a_large_cell_are_not_taken_for_one_site(tmp_path):
    text = cif(1, [2000] * 3 + [90] * 3, ["O 0 0 0 1", "H .0005 0 0 1"])
    assert symbols(read(tmp_path, "a.cif", text)) == "O H"


def test_two_elements_that_each_fill_one_site_are_refused(tmp_path):
    with pytest.raises(InputError, match="atoms 0 and 1 overlap"):
        read(tmp_path, "a.cif", cif(1, CUBE, ["Fe 0 0 0 1", "Ni 1 0 0 1"]))


def test_the_calls_that_reading_takes_grow_like_the_sites(tmp_path):
    def calls(side):
        grid = np.indices([side] * 3).reshape(3, -1).T / side
        text = cif(1, [2 * side] * 3 + [90] * 3, ["O {} {} {} 1".format(*site) for site in grid])
        with cProfile.Profile() as profile:
            assert read(tmp_path, "a.cif", text).atoms == side**3
        return sum(entry.callcount for entry in profile.getstats())

    calls(2)  # imports
    assert calls(8) < 8 * calls(4)


def test_a_cell_in_another_setting_than_its_operations_is_refused(tmp_path):
    with pytest.raises(InputError, match="lacks the symmetry of its space group"):
        read(tmp_path, "a.cif", cif(166, [4.75] * 3 + [57.2] * 3, ["Bi .234 .234 .234 1"]))
