"""The same two frames in each published layout, with that layout's units."""

import numpy as np
import pytest
from ase import units
from toy_potential import workload

from forcebench.errors import InputError

KCAL, HA, BOHR = units.kcal / units.mol, units.Hartree, units.Bohr
Z = np.array([8, 1, 1])
R = np.array([[[0, 0, 0], [1, 0, 0], [0, 1, 0]], [[0, 0, 0], [1.1, 0, 0], [0, 0.9, 0.2]]])
E = np.array([-7.5, -6.25])
F = np.arange(18.0).reshape(2, 3, 3)
CELL = np.array([[5.0, 0, 0], [1, 6, 0], [0, 0, 7]])
ANI = {"species": np.array(["O", "H", "H"], "S"), "coordinates": R, "energies": E / HA}
SPICE = {
    "atomic_numbers": Z,
    "conformations": R / BOHR,
    "dft_total_energy": E / HA,
    "formation_energy": E,
    "dft_total_gradient": -F * BOHR / HA,
}
SETS = {
    "rmd17.npz": {"nuclear_charges": Z, "coords": R, "energies": E / KCAL, "forces": F / KCAL}
    | {"old_energies": E, "old_forces": F},
    "md17.npz": {"z": Z, "R": R, "E": E[:, None] / KCAL, "F": F / KCAL, "name": "water"},
    "sgdml.npz": {"z": Z, "R": R / BOHR, "E": E, "F": F * BOHR, "r_unit": "Bohr", "e_unit": b"eV"},
    "own.npz": {"species": ["O", "h", "H"], "coordinates": R, "energy": E, "forces": F},
    "ani.h5": ANI | {"forces": F / HA, "energiesHE": E},
    "ani_md_bench.h5": ANI | {"forces": -F / HA},
    "ani2x.h5": ANI | {"species": [Z, Z], "forces": F / HA},
    "ani1x.h5": {"atomic_numbers": Z, "coordinates": R}
    | {"wb97x_dz.energy": E / HA, "wb97x_dz.forces": F / HA}
    | {"wb97x_tz.energy": 2 * E / HA, "wb97x_tz.forces": 2 * F / HA},
    "spice.hdf5": SPICE,
    "own.h5": {"atomic_numbers": Z, "pos": R, "energy": E, "forces": F},
}


def saved(path, arrays, units=None):
    if path.suffix == ".npz":
        np.savez(path, **arrays)
        return path
    with pytest.importorskip("h5py").File(path, "w") as file:
        for name, values in arrays.items():
            file[f"set/water/{name}"] = values
        for name, unit in (units or {}).items():
            file[f"set/water/{name}"].attrs["units"] = unit
    return path


def assert_right(system):
    assert [frame.numbers.tolist() for frame in system.base] == [[8, 1, 1]] * 2
    np.testing.assert_allclose([frame.positions for frame in system.base], R)
    np.testing.assert_allclose(system.energies, E)
    np.testing.assert_allclose(system.forces, F.reshape(-1, 3))


@pytest.mark.parametrize("name", SETS)
def test_each_layout(name, tmp_path):
    system = workload("file", path=saved(tmp_path / name, SETS[name]))
    assert_right(system)
    assert not system.base[0].pbc.any()


def test_a_dataset_s_own_unit_comes_before_its_layout_s(tmp_path):
    arrays = SPICE | {
        "conformations": R / 10,
        "dft_total_energy": E,
        "dft_total_gradient": -F / KCAL,
    }
    stated = {"conformations": "nm", "dft_total_energy": b"eV", "dft_total_gradient": "kcal/mol/Å"}
    assert_right(workload("file", path=saved(tmp_path / "a.h5", arrays, stated)))
    with pytest.raises(InputError, match="'ell', which is not a known unit"):
        workload("file", path=saved(tmp_path / "b.h5", arrays, {"conformations": "ell"}))


def test_another_level_of_theory_needs_both_of_its_keys(tmp_path):
    keys = {"path": saved(tmp_path / "a.h5", SETS["ani1x.h5"]), "energy_key": "wb97x_tz.energy"}
    with pytest.raises(InputError, match="forces_key"):
        workload("file", **keys)
    system = workload("file", forces_key="wb97x_tz.forces", **keys)
    np.testing.assert_allclose(system.energies, 2 * E)


@pytest.mark.parametrize("arrays", [{"lattice": CELL.T}, {"cell": CELL}, {"cell": [CELL, CELL]}])
def test_a_cell_makes_the_frames_periodic(arrays, tmp_path):
    frame = workload("file", path=saved(tmp_path / "a.npz", {"z": Z, "R": R} | arrays)).base[1]
    assert (frame.cell.tolist(), frame.pbc.all()) == (CELL.tolist(), True)


def test_mace_torch_s_files_in_order_without_the_labels_that_they_lack(tmp_path):
    for part in range(2):
        with pytest.importorskip("h5py").File(tmp_path / f"train_{part}.h5", "w") as file:
            for index in range(11):
                group = file.create_group(f"config_batch_0/config_{index}")
                group.update(atomic_numbers=Z, positions=R[0], cell=CELL, pbc=[True, True, False])
                labels = {"energy": 11.0 * part + index, "forces": F[0], "dipole": "None"}
                group.create_group("properties").update(labels, stress=np.zeros(6))
                group.create_group("property_weights").update(energy=1.0, forces=1.0, stress=0.0)
    system = workload("file", path=tmp_path)
    assert (system.energies.tolist(), system.stresses) == (list(range(22)), None)
    assert system.base[0].pbc.tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"x": R}, "needs arrays such as .* but has x"),
        ({"z": Z, "R": np.array([R[0], R[1, :2]], object)}, "no pickles"),
        ({"z": Z, "R": R.reshape(2, 9)}, r"R must be \(frames, atoms, 3\)"),
        ({"z": Z, "R": R, "E": E[:1], "F": F}, "E has the shape .* for 2 frames"),
        ({"z": [Z] * 3, "R": R}, "z has 3 rows for 2 frames"),
        ({"z": [8, 1, -1], "R": R}, "atom 2 has no chemical element"),
        ({"types": [0, 1, 1], "pos": R}, "type_map"),
    ],
)
def test_arrays_that_do_not_fit_are_named(arrays, words, tmp_path):
    with pytest.raises(InputError, match=words):
        workload("file", path=saved(tmp_path / "a.npz", arrays))
