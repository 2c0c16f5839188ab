import sys
from contextlib import contextmanager

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.geometry import cellpar_to_cell
from ase.neighborlist import neighbor_list as ase_neighbour_list
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_structures import crystal, molecule, public_file, rotation

from forcebench import Batch
from forcebench.core import neighbours
from forcebench.core.frames import Frame
from forcebench.core.neighbours import neighbour_list
from forcebench.errors import InputError

pytestmark = pytest.mark.parametrize("search", ["vesin", "numpy"])
seeded = settings(max_examples=30, derandomize=True, deadline=None, database=None)


@contextmanager
def only(search):
    with pytest.MonkeyPatch.context() as patch:
        if search == "numpy":
            patch.setitem(sys.modules, "vesin", None)
        yield


def listed(search, atoms, cutoff):
    """Rows of receiver, sender and shift, in the list's order."""
    with only(search):
        edges, shifts = neighbour_list(Frame.from_atoms(atoms), cutoff)
    assert edges.dtype == shifts.dtype == np.int64
    assert (edges.shape, shifts.shape) == ((2, len(shifts)), (len(shifts), 3))
    return np.column_stack([edges.T, shifts]).tolist()


def assert_equals_ase(search, atoms, cutoff):
    expected = np.column_stack(ase_neighbour_list("ijS", atoms, cutoff)).tolist()
    assert sorted(listed(search, atoms, cutoff)) == sorted(expected)


@st.composite
def structures(draw):
    """Unwrapped atoms in a skewed cell of either hand, periodic in any directions."""
    lengths = draw(st.tuples(*[st.floats(2, 9)] * 3))
    angles = draw(st.tuples(*[st.floats(65, 115)] * 3))
    cell = draw(st.sampled_from([1, -1])) * cellpar_to_cell([*lengths, *angles]) @ rotation()
    generator = np.random.default_rng(draw(st.integers(0, 2**16)))
    fractions = generator.uniform(-0.7, 1.7, (draw(st.integers(1, 7)), 3))
    pbc = draw(st.tuples(*[st.booleans()] * 3))
    return Atoms([1] * len(fractions), scaled_positions=fractions, cell=cell, pbc=pbc)


# The factor keeps a cutoff from being drawn equal to a cell length, where rounding decides.
cutoffs = st.integers(2, 10).map(lambda n: n * 0.5173)


@seeded
@given(atoms=structures(), cutoff=cutoffs)
def test_random_structures_get_the_list_that_ase_finds(search, atoms, cutoff):
    assert_equals_ase(search, atoms, cutoff)


@seeded
@given(atoms=structures(), cutoff=cutoffs)
def test_edges_are_sorted_and_come_in_both_directions(search, atoms, cutoff):
    rows = listed(search, atoms, cutoff)
    assert [row[:2] for row in rows] == sorted(row[:2] for row in rows)
    assert sorted(rows) == sorted([j, i, -x, -y, -z] for i, j, x, y, z in rows)


@seeded
@given(atoms=structures(), cutoff=cutoffs)
def test_cell_vectors_that_are_not_periodic_may_be_zero(search, atoms, cutoff):
    bare = atoms.copy()
    bare.set_cell(atoms.cell.array * atoms.pbc[:, None])
    assert sorted(listed(search, bare, cutoff)) == sorted(listed(search, atoms, cutoff))


@pytest.mark.parametrize(("cutoff", "count"), [(2.5, 0), (2.6, 12), (3.7, 18), (4.5, 42)])
def test_the_shells_of_a_face_centred_lattice(search, cutoff, count):
    assert len(listed(search, bulk("Cu", "fcc", a=3.6), cutoff)) == count


def test_atoms_many_cells_away(search):
    atoms = crystal()
    offsets = np.array([[0, 0, 0], [40, -17, 3], [-250, 0, 9], [1, 1, -60]])
    far = atoms.copy()
    far.positions += offsets @ atoms.cell.array
    rows = np.array(listed(search, far, 3.0))
    rows[:, 2:] += offsets[rows[:, 1]] - offsets[rows[:, 0]]
    assert sorted(rows.tolist()) == sorted(listed(search, atoms, 3.0))


def droplet(side, pbc=True):
    """Across the corner of a box of 2000 Å, in a vapour that leaves no wide gap along any axis."""
    liquid = np.indices([side] * 3).reshape(3, -1).T * 2.2 - side
    vapour = np.random.default_rng(0).uniform(50, 1950, (side**3, 3))
    return Atoms([8] * 2 * side**3, [*liquid, *vapour], cell=[2000] * 3, pbc=pbc)


@pytest.mark.parametrize("pbc", [True, False, (True, False, True)])
def test_a_droplet_in_a_large_box(search, pbc):
    atoms = droplet(4, pbc)  # ASE's own list would take gigabytes
    distances = atoms.get_all_distances(mic=True)
    atoms.wrap()
    rows = np.array(listed(search, atoms, 5.0))
    assert rows[:, :2].tolist() == np.argwhere((distances > 0) & (distances < 5)).tolist()
    vectors = atoms.positions[rows[:, 1]] + rows[:, 2:] @ atoms.cell - atoms.positions[rows[:, 0]]
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), distances[*rows[:, :2].T])


@pytest.mark.parametrize("pbc", [True, False])
def test_the_pairs_that_are_tried_grow_like_a_droplet_s_edges(search, pbc, monkeypatch):
    tried, candidates = [], neighbours._candidates

    def counted(*arguments):
        for pairs in candidates(*arguments):
            tried.append(len(pairs[0]))
            yield pairs

    monkeypatch.setattr(neighbours, "_candidates", counted)
    for side in (8, 20):
        tried.clear()
        edges = len(listed(search, droplet(side, pbc), 5.0))
        # Half of 27 cubes against a whole ball is 3.2 times.
        assert edges / 2 <= sum(tried) < 4 * edges


def test_a_strongly_sheared_cell(search):
    atoms = crystal()
    atoms.set_cell([[1, 0, 0], [3, 1, 0], [-2, 2, 1]] @ atoms.cell.array)
    assert_equals_ase(search, atoms, 3.0)


def test_a_shell_on_the_cutoff_keeps_both_directions_or_neither(search):
    atoms = bulk("Cu", "sc", a=1.1).repeat(3)
    atoms.rotate(37, (1, 2, 3), rotate_cell=True)
    rows = listed(search, atoms, 2.2)
    assert len(rows) >= 26 * len(atoms)
    assert sorted(rows) == sorted([j, i, -x, -y, -z] for i, j, x, y, z in rows)


@pytest.mark.parametrize("name", ["vesin_carbon.xyz", "vesin_water.xyz", "sevennet_hfo2.extxyz"])
def test_public_structures(search, name):
    assert_equals_ase(search, ase.io.read(public_file(name)), 5.0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pbc": True}, "singular"),
        ({"pbc": (True, True, False), "cell": [[3, 0, 0], [6, 0, 0], [0, 0, 3]]}, "singular"),
        ({"cell": [3, np.inf, 3]}, "NaN or infinity"),
        ({"positions": np.full((6, 3), np.nan)}, "NaN or infinity"),
    ],
)
def test_bad_geometry_is_refused(search, changes, message):
    with pytest.raises(InputError, match=message):
        listed(search, Atoms(molecule(), **changes), 3.0)


def test_a_wide_thin_cell_is_kept_from_vesin(search, monkeypatch):
    """Releases before 0.7 die of SIGFPE on it."""
    monkeypatch.delattr("forcebench.core.neighbours._search_by_vesin")
    atoms = Atoms("H2", [[0, 0, 0], [0, 0, 0.7]], cell=[1600, 1600, 8], pbc=True)
    assert Batch.from_atoms(atoms, 5.0).edges.tolist() == [[0, 1], [1, 0]]
