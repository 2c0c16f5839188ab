import numpy as np
import pytest
from saved_files import read

from forcebench.errors import InputError

FIRST = """water, t= 0
    2
    1SOL     OW    1   0.100   0.200   0.300  0.1227 -0.0580  0.0434
    1SOL    HW1    2-100.190-100.200   0.300  0.8085  0.3191 -0.7791
   1.0   2.0   3.0
"""
SECOND = """
    1
    1SOL     OW    1   0.12345   0.23456   0.34567
   1.0   2.0   3.0   0   0   0.4   0   0.5   0.6
"""


def test_frames_of_any_precision_and_box(tmp_path):
    first, second = read(tmp_path, "a.gro", FIRST + SECOND + "\n\n").base
    np.testing.assert_allclose(first.positions, [[1, 2, 3], [-1001.9, -1002, 3]])
    np.testing.assert_allclose(first.cell, np.diag([10, 20, 30]))
    np.testing.assert_allclose(second.positions, [[1.2345, 2.3456, 3.4567]])
    np.testing.assert_allclose(second.cell, [[10, 0, 0], [4, 20, 0], [5, 6, 30]])


@pytest.mark.parametrize("lines", [1, 2, 3, 4])
def test_the_whole_frames_of_a_run_that_was_killed(lines, tmp_path):
    text = FIRST + "".join(FIRST.splitlines(keepends=True)[:lines])
    with pytest.raises(InputError, match="frame 1: it is cut off"):
        read(tmp_path, "a.gro", text)
    assert len(read(tmp_path, "a.gro", text, frames=":-1").base) == 1


def test_a_count_that_is_too_small_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"box .* not 3 or 9 numbers"):
        read(tmp_path, "a.gro", FIRST.replace("    2\n", "    1\n"), frames=0)
