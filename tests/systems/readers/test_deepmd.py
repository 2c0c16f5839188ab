import resource
import sys

import numpy as np
import pytest
from saved_files import symbols
from toy_potential import workload

from forcebench.errors import InputError


def arrays(energy):
    return {
        "coord": [[0, 0, 0, 1.0, 0, 0]],
        "box": [4 * np.eye(3).ravel()],
        "energy": [float(energy)],
        "force": [[0.5, 0, 0, -0.5, 0, 0]],
        "virial": [-64 * np.eye(3).ravel()],
    }


def system(folder, energy):
    (folder / "set.000").mkdir(parents=True)
    np.savetxt(folder / "type.raw", [1, 0])  # as floats
    (folder / "type_map.raw").write_text("H\nO\n")
    for name, values in arrays(energy).items():
        np.save(folder / "set.000" / name, values)
    return folder


def hdf5(path, energies):
    with pytest.importorskip("h5py").File(path, "w") as file:
        for group, energy in energies.items():
            file[f"{group}/type.raw"] = [1, 0]
            file[f"{group}/type_map.raw"] = np.array(["H", "O"], "S")
            for name, values in arrays(energy).items():
                file[f"{group}/set.000/{name}.npy"] = values
    return path


def test_a_tree_yields_each_system_once_through_links_and_nesting(tmp_path, capsys):
    tree = tmp_path / "tree"
    system(tree / "a", 1)
    system(tree / "a/inner", 2)
    (tree / "a/set.000.tar").touch()
    (tree / "b").symlink_to(system(tmp_path / "elsewhere/one", 3))
    (tree / "c").symlink_to(system(tmp_path / "more/deep/two", 4).parents[1])
    (tree / "d").symlink_to(tree / "a")
    (tree / "a/up").symlink_to(tmp_path)
    system(tmp_path / "outside", 5)
    found = workload("file", path=tree)
    assert (found.energies.tolist(), symbols(found)) == ([1, 2, 3, 4], "O H")
    np.testing.assert_allclose(found.stresses, [np.eye(3)] * 4)
    assert "found 4 systems; 4 structures" in capsys.readouterr().err


def test_a_system_that_is_damaged_or_out_of_reach_is_not_passed_over(tmp_path, capsys):
    system(tmp_path / "a", 1)
    types = system(tmp_path / "b", 2) / "type.raw"
    for text in ("0.5 1\n", "inf 1\n"):
        types.write_text(text)
        with pytest.raises(InputError, match=r"b/type\.raw must hold a whole number"):
            workload("file", path=tmp_path)
    types.unlink()
    with pytest.raises(InputError, match=r"b/type\.raw is missing"):
        workload("file", path=tmp_path)
    (tmp_path / "a/more").symlink_to(tmp_path / "unmounted")
    workload("file", path=tmp_path / "a")
    assert f"lead nowhere, such as {tmp_path / 'a/more'}; found 1" in capsys.readouterr().err


def test_a_tree_needs_no_open_file_for_each_system(tmp_path):
    for index in range(120):
        system(tmp_path / f"{index:03}", index)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        assert workload("file", path=tmp_path).energies.tolist() == list(range(120))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("energies", [{"": 1}, {"H1O1": 1, "more/H1O1": 2}])
def test_hdf5_alone_and_in_a_tree(energies, tmp_path):
    system(tmp_path / "z", 9)
    found = workload("file", path=hdf5(tmp_path / "a.hdf5", energies))
    assert (found.energies.tolist(), symbols(found)) == ([*energies.values()], "O H")
    assert (found.forces[0, 0], found.base[0].cell[2, 2]) == (0.5, 4)
    assert workload("file", path=tmp_path).energies.tolist() == [*energies.values(), 9]


def test_hdf5_that_cannot_be_read_names_the_cause(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"HDF5 file must hold DeePMD's type\.raw"):
        workload("file", path=hdf5(tmp_path / "a.h5", {}))
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(InputError, match="is HDF5, which needs: pip install h5py"):
        workload("file", path=tmp_path / "a.h5")


def test_coordinates_that_end_before_their_labels_are_named(tmp_path):
    np.save(system(tmp_path, 1) / "set.000/coord", np.empty((0, 6)))
    with pytest.raises(InputError, match=r"energy\.npy .* of which coord\.npy has 0"):
        workload("file", path=tmp_path)
