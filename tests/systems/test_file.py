import numpy as np
import pytest
from toy_potential import workload

from forcebench.errors import InputError
from forcebench.systems import Workload

LABELLED = """2
Properties=species:S:1:pos:R:3:forces:R:3 energy=-1.5
H 0 0 0 0.1 0 0
H 0.8 0 0 -0.1 0 0
1
Properties=species:S:1:pos:R:3:forces:R:3 energy=-4.0
O 0 0 0 0 0 0
"""


def test_all_frames_and_their_labels_reach_the_worker(tmp_path):
    (tmp_path / "a@b.xyz").write_text(LABELLED)
    workload("file", path=tmp_path / "a@b.xyz").save(tmp_path / "saved.npz")
    system = Workload.load(tmp_path / "saved.npz")
    assert (system.atoms, system.elements) == (3, [1, 8])
    np.testing.assert_array_equal(system.energies, [-1.5, -4.0])
    np.testing.assert_array_equal(system.forces[:, 0], [0.1, -0.1, 0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "no such file"),
        ("", "empty"),
        ("\n\n", "no structure|cannot read"),
        ("3\n\nH 0 0 0\n", "cut off after 1 of 3 atoms"),
        ("0\n\n", "no atoms"),
        ("1\n\nX 0 0 0\n", "atom 0 has no chemical element"),
        ("1\n\nH nan 0 0\n", "NaN"),
        (LABELLED.replace("-4.0", "nan"), "frame 1: the energy or forces hold NaN"),
        (LABELLED + "2\n\nH 0 0 0\nH 0 0 0\n", "frame 2: atoms 0 and 1 overlap"),
        ('2\nLattice="4 0 0 0 4 0 0 0 4"\nH 0 0 0\nH 4 0 0\n', "overlap"),
    ],
)
def test_a_bad_file_gets_one_line_that_names_it(text, message, tmp_path):
    if text is not None:
        (tmp_path / "mine.xyz").write_text(text)
    with pytest.raises(InputError, match=rf"^\S*mine\.xyz.*({message}).*$"):
        workload("file", path=tmp_path / "mine.xyz")
