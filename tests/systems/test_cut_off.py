"""A file that is cut off gives its whole frames, or says that it is cut off."""

import re

import ase.io
import numpy as np
import pytest
from ase import Atoms
from saved_files import read, symbols

from forcebench.errors import InputError

POSITIONS = [[0.51234, 0.5231, 0.5771], [2.0123, 0.7534, 1.0456], [3.5123, 2.2567, 4.0789]]
SALT = Atoms("NaClSi", POSITIONS, cell=[6, 7, 8], pbc=True)


def written(folder, format):
    ase.io.write(folder / "whole", SALT, format=format)
    return (folder / "whole").read_text()


@pytest.mark.parametrize(
    "format", ["cif", "dlp4", "dmol-car", "gen", "gromos", "res", "runnerdata", "sdf", "turbomole"]
)
def test_a_cut_between_two_atoms(format, tmp_path):
    text = written(tmp_path, format)
    last = max(n for n, line in enumerate(text.splitlines()) if re.search(r"(?i)\bsi\b", line))
    with pytest.raises(InputError, match="cut off"):
        read(tmp_path, "a", "".join(text.splitlines(keepends=True)[:last]), format=format)


@pytest.mark.parametrize("format", ["extxyz", "vasp", "vasp-xdatcar", "gromacs", "gen"])
def test_a_cut_inside_the_last_number(format, tmp_path):
    text = written(tmp_path, format).rstrip()
    assert symbols(read(tmp_path, "a", text, format=format)) == "Na Cl Si"
    with pytest.raises(InputError, match="cut off"):
        read(tmp_path, "a", text[:-4], format=format)


def test_numbers_of_free_width_are_not_taken_for_cut(tmp_path):
    text = "2\n\nO  0.1234  0.2345  0.3456\nH  1.1234  0.2345    0.35"
    assert read(tmp_path, "a.xyz", text).base[0].positions[1, 2] == 0.35


@pytest.mark.parametrize("name", ["a.traj", "a.db", "a.npz", "a.h5"])
def test_a_binary_file(name, tmp_path):
    path = tmp_path / name
    if name == "a.npz":
        np.savez(path, z=SALT.numbers, R=SALT.positions)
    elif name == "a.h5":
        with pytest.importorskip("h5py").File(path, "w") as file:
            file.update(z=SALT.numbers, pos=SALT.positions)
    else:
        ase.io.write(path, [SALT] * 3)
    with pytest.raises(InputError, match="cut off"):
        read(tmp_path, name, path.read_bytes()[: path.stat().st_size // 2])


def test_a_pdb_trajectory_without_model_lines(tmp_path):
    rows = [
        line for line in written(tmp_path, "proteindatabank").splitlines(True) if "ATOM" in line
    ]
    text = "".join([*rows, "END\n", *rows[:2]])
    with pytest.raises(InputError, match="frame 1: it is cut off"):
        read(tmp_path, "a.pdb", text)
    assert read(tmp_path, "a.pdb", text, frames=":-1").atoms == 3


def rows(name, values):
    lines = "".join("<v> {} {} {} </v>\n".format(*row) for row in values)
    return f'<varray name="{name}">\n{lines}</varray>\n'


def test_a_vasprun_gives_its_whole_steps_wherever_it_is_cut(tmp_path, capsys):
    body = f"<crystal>\n{rows('basis', 5 * np.eye(3))}</crystal>\n"
    body += rows("positions", [[0, 0, 0], [0.2, 0, 0]]) + "</structure>\n"
    energy = '<energy><i name="e_fr_energy">-1</i><i name="e_0_energy">-1</i></energy>\n'
    head = f"<modeling>\n<kpoints>\n{rows('kpointlist', [[0, 0, 0]])}</kpoints>\n<atominfo>\n"
    head += '<array name="atoms"><set><rc><c>O</c></rc><rc><c>H</c></rc></set></array>\n'
    head += f'</atominfo>\n<structure name="initialpos">\n{body}'
    step = f"<calculation>\n<scstep>{energy}</scstep>\n<structure>\n{body}{energy}"
    step += rows("forces", [[1, 0, 0], [-1, 0, 0]]) + "</calculation>\n"
    assert len(read(tmp_path, "run.xml", f"{head}{step * 2}</modeling>\n").base) == 2
    assert "cut off" not in capsys.readouterr().err
    for end in range(0, len(step) - 2, 15):
        system = read(tmp_path, "vasprun.xml", head + step + step[:end])
        assert system.forces[:, 0].tolist() == [1, -1]
        assert "cut off after 1 whole step" in capsys.readouterr().err
    for text in (head[:60], head + step[:-30]):
        with pytest.raises(InputError, match="cut off before the end of its first step"):
            read(tmp_path, "vasprun.xml", text)
