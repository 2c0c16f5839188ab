"""DeePMD-kit's data folders: raw text, `set.*` of NumPy files, mixed types, or a tree of those."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from numpy.typing import NDArray

from forcebench.core.limits import require_few_atoms
from forcebench.errors import InputError
from forcebench.systems.readers.source import IndexedFrame, Source, is_element

Arrays = dict[str, NDArray[Any]]


def systems_in(folder: Path) -> list[Path]:
    return sorted(file.parent for file in folder.rglob("type.raw"))


def frames(source: Source) -> Iterator[IndexedFrame]:
    for system in systems_in(source.path):
        types = np.array(_words(system / "type.raw"), dtype=np.int64)
        require_few_atoms(len(types), f"{system.name}/type.raw")
        own = _words(system / "type_map.raw") if (system / "type_map.raw").exists() else []
        named = replace(source, type_map=own) if own and all(map(is_element, own)) else source
        for folder in sorted(system.glob("set.*")) or [system]:
            arrays = _arrays(folder, len(types), source.path)
            if (system / "nopbc").exists():
                arrays.pop("box", None)
            elif "box" not in arrays and not source.cell_is_given:
                raise InputError(
                    f"{folder.name} has neither a box nor a nopbc file: give system.cell=[a,b,c], "
                    "or system.pbc=false for molecules"
                )
            for index in range(len(arrays["coord"])):
                yield IndexedFrame(partial(_frame, named, types, arrays, index), atoms=len(types))


def _words(path: Path) -> list[str]:
    return "".join(Source(path).lines()).split()


def _arrays(folder: Path, atoms: int, root: Path) -> Arrays:
    """One row for each frame. NumPy files are mapped, so that only selected frames are read."""
    widths = {
        "coord": 3 * atoms,
        "box": 9,
        "energy": 1,
        "force": 3 * atoms,
        "real_atom_types": atoms,
    }
    arrays: Arrays = {}
    for name, width in widths.items():
        path = folder / f"{name}{'.npy' if folder.name.startswith('set.') else '.raw'}"
        if not path.exists() and name != "coord":
            continue
        try:
            if path.suffix == ".npy":
                values = np.load(path, mmap_mode="r")
            else:
                values = np.loadtxt(Source(path).lines(), ndmin=2)
            arrays[name] = values.reshape(len(arrays["coord"]) if arrays else -1, width)
        except (OSError, ValueError, EOFError) as error:
            raise InputError(
                f"{path.relative_to(root)} is missing, cut off, or lacks {width} numbers for each "
                f"frame ({str(error).partition(';')[0]})"
            ) from None
    return arrays


def _frame(source: Source, types: NDArray[np.int64], arrays: Arrays, index: int) -> Atoms:
    row = {name: np.array(values[index]) for name, values in arrays.items()}
    types = row.get("real_atom_types", types)
    real = types >= 0  # the rest is padding
    atoms = Atoms(source.numbers(types[real], first=0), row["coord"].reshape(-1, 3)[real])
    if "box" in row:
        atoms.cell, atoms.pbc = row["box"].reshape(3, 3), True
    if "energy" in row and "force" in row:
        forces = row["force"].reshape(-1, 3)[real]
        atoms.calc = SinglePointCalculator(atoms, energy=float(row["energy"][0]), forces=forces)
    return atoms
