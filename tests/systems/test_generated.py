import numpy as np
import pytest
from toy_potential import workload

from forcebench.core.neighbours import neighbour_list
from forcebench.errors import InputError
from forcebench.systems import Workload


@pytest.mark.parametrize("atoms", [3, 6, 9, 27, 192, 1011, 1500, 3000])
def test_water_is_a_cubic_box_of_liquid_without_close_contacts(atoms):
    system = workload("water", atoms=atoms)
    (frame,) = system.frames
    assert system.atoms == len(frame.numbers) == atoms
    np.testing.assert_allclose(frame.cell, frame.cell[0, 0] * np.eye(3))
    grams = system.masses[frame.numbers].sum() * 1.66054e-24
    assert grams / (np.linalg.det(frame.cell) * 1e-24) == pytest.approx(0.997, abs=0.002)
    edges, _ = neighbour_list(frame, 1.59)
    assert (edges[0] // 3 == edges[1] // 3).all()
    assert neighbour_list(frame, 1.1)[0].shape[1] == 4 * atoms // 3
    assert neighbour_list(frame, 0.85)[0].size == 0


def test_water_has_random_orientations_and_a_coherent_order():
    (frame,) = workload("water", atoms=999).frames
    oxygens = frame.positions[::3]
    bonds = frame.positions[1::3] - oxygens
    np.testing.assert_allclose(np.cov(bonds.T), 0.957**2 / 3 * np.eye(3), atol=0.06)
    assert np.median(np.linalg.norm(np.diff(oxygens, axis=0), axis=1)) < 4.5


@pytest.mark.parametrize("atoms", [1536, 15000, 24000])
def test_large_water_has_a_base_that_the_gate_can_afford(atoms):
    system = workload("water", atoms=atoms)
    assert system.atoms == atoms
    assert len(system.base[0].numbers) <= 400


@pytest.mark.parametrize(("atoms", "elements"), [(1, 1), (7, 7), (96, 8), (100, 94)])
def test_crystal_is_skewed_and_holds_every_element(atoms, elements):
    system = workload("crystal", atoms=atoms, elements=elements)
    (frame,) = system.frames
    assert (system.atoms, len(system.elements)) == (atoms, elements)
    assert np.abs(frame.cell @ frame.cell.T).min() > 0.5
    assert neighbour_list(frame, 1.5)[0].size == 0


def test_molecules_differ_in_size_and_are_never_identical():
    frames = workload("molecules", structures=200).frames
    assert len({frame.positions.tobytes() for frame in frames}) == 200
    assert len({len(frame.numbers) for frame in frames}) > 5
    assert not any(frame.pbc.any() for frame in frames)


@pytest.mark.parametrize("name", ["water", "crystal", "molecules"])
def test_the_seed_fixes_the_hash_and_the_file_keeps_it(name, tmp_path):
    system = workload(name, structures=2)
    assert system.hash == workload(name, structures=2).hash
    assert system.hash != workload(name, seed=1, structures=2).hash
    system.save(tmp_path / "saved.npz")
    assert Workload.load(tmp_path / "saved.npz").hash == system.hash


def test_a_supercell_remembers_its_base():
    system = workload("crystal", atoms=9, structures=2, repeat=[2, 1, 3])
    assert system.hash != workload("crystal", atoms=9, structures=2).hash
    numbers = np.concatenate([frame.numbers for frame in system.base])
    assert (numbers[system.origin] == np.concatenate([f.numbers for f in system.frames])).all()
    small, large = (neighbour_list(frames[1], 4.0)[1] for frames in (system.base, system.frames))
    assert len(large) == 6 * len(small)


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("water", {"atoms": 100}, "multiple of 3"),
        ("water", {"atoms": -3}, "system.atoms must be"),
        ("water", {"atom": 3}, "unexpected keyword argument 'atom'"),
        ("water", {"repeat": [2, 2]}, "three numbers"),
        ("water", {"repeat": [2, 0, 2]}, "system.repeat"),
        ("crystal", {"atoms": 4}, "system.elements is at most 4"),
        ("molecules", {"repeat": [1, 2, 1]}, "periodic along cell vector 2"),
        ("steam", {}, "names no function"),
    ],
)
def test_bad_input_is_named(name, keys, message):
    with pytest.raises(InputError, match=message):
        workload(name, **keys)
