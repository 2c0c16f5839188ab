import numpy as np
import pytest
from saved_files import read, symbols

from forcebench.errors import InputError

CFG = """BEGIN_CFG
 Size
    2
 Supercell
    4 0 0
    1 4 0
    0 0 4
 AtomData:  id type  cartes_x cartes_y cartes_z  fx fy fz
    1 1  0 0 0  0.5 0 0
    2 0  1.5 2 1  -0.5 0 0
 Energy
    -7.5
 PlusStress:  xx yy zz xy yz xz
    -64 -128 -192 -384 -256 -320
 Feature   EFS_by\tVASP
END_CFG

"""
DIRECT = CFG.replace("cartes", "direct").replace("1.5 2 1", "0.25 0.5 0.25")
TYPES = {"type_map": ["H", "O"]}


@pytest.mark.parametrize("text", [CFG, DIRECT, CFG.replace("Supercell", "SuperCell")])
def test_structures_and_labels(text, tmp_path):
    system = read(tmp_path, "train.cfg", text * 2, **TYPES)
    assert (symbols(system), system.energies.tolist()) == ("O H", [-7.5] * 2)
    assert (system.base[1].positions[1].tolist(), system.forces[1, 0]) == ([1.5, 2, 1], -0.5)
    np.testing.assert_allclose(system.stresses[0], [[1, 6, 5], [6, 2, 4], [5, 4, 3]])


def test_a_slab_has_two_vectors(tmp_path):
    (frame,) = read(tmp_path, "a.cfg", CFG.replace("    0 0 4\n", ""), **TYPES).base
    assert frame.pbc.tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("text", "keys", "words"),
    [
        (CFG, {}, "from type 0"),
        (CFG + CFG[:-50], TYPES, "frame 1: it is cut off"),
        (CFG.replace("    2\n", "    3\n"), TYPES, "after 2 of 3 atoms"),
        (CFG.replace("    2\n", "    1\n"), TYPES, "Size is 1, but it lists 2"),
        (CFG[10:] + CFG, TYPES, "line 15 has no BEGIN_CFG"),
        (CFG.replace("cartes_", ""), TYPES, "needs the columns"),
    ],
)
def test_what_is_missing_is_named(text, keys, words, tmp_path):
    with pytest.raises(InputError, match=words):
        read(tmp_path, "a.cfg", text, **keys)
