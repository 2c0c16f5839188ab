"""DeePMD-kit's data: raw text, `set.*` of NumPy files, mixed types, HDF5, or a tree of those."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from numpy.typing import ArrayLike, NDArray

from forcebench.errors import InputError
from forcebench.systems.readers import folders
from forcebench.systems.readers.atom_types import mapped
from forcebench.systems.readers.elements import is_element
from forcebench.systems.readers.source import IndexedFrame, Source, TypeMap

Arrays = dict[str, NDArray[Any]]

# Also in a system that has lost its types, so that it is refused and not passed over.
_OF_A_SYSTEM = re.compile(r"(type|coord)\.raw|set\.\d+")


def is_system(names: set[str]) -> bool:
    return any(map(_OF_A_SYSTEM.fullmatch, names))


def frames(source: Source, systems: list[folders.Folder]) -> Iterator[IndexedFrame]:
    source.notes["systems"] = f"found {len(systems)} system{'s' * (len(systems) > 1)}"
    # One set at a time: each mapped array holds a file open, and a tree can have thousands.
    arrays_of = lru_cache(maxsize=1)(partial(_arrays, source))
    for system, names in systems:
        place = str((system / "type.raw").relative_to(source.path))
        if "type.raw" not in names:
            raise InputError(f"{place} is missing")
        types = _whole(folders.words(system / "type.raw"), place)
        own = folders.words(system / "type_map.raw") if "type_map.raw" in names else []
        named = own if own and all(map(is_element, own)) else source.type_map
        sets = [system / name for name in sorted(names) if name.startswith("set.")]
        for folder in [one for one in sets if not one.is_file()] or [system]:
            suffix = ".raw" if folder == system else ".npy"
            load = partial(arrays_of, folder, suffix, len(types), "nopbc" not in names)
            for index in range(len(load()["coord"])):
                yield IndexedFrame(partial(_frame, named, types, load, index), atoms=len(types))


def _whole(values: ArrayLike, place: str) -> NDArray[np.int64]:
    """NumPy writes floats unless it is told otherwise, and DeePMD-kit accepts them."""
    try:
        numbers = np.array(values, dtype=np.float64)
        if numbers.size and np.isfinite(numbers).all() and not (numbers % 1).any():
            return numbers.astype(np.int64)
    except ValueError:
        pass
    raise InputError(f"{place} must hold a whole number for each atom")


def _arrays(source: Source, folder: Path, suffix: str, atoms: int, is_periodic: bool) -> Arrays:
    """One row for each frame."""
    widths = {"coord": 3 * atoms, "energy": 1, "force": 3 * atoms, "virial": 9}
    widths |= {"real_atom_types": atoms} | ({"box": 9} if is_periodic else {})
    arrays: Arrays = {}
    names = folders.names(folder)
    for name, width in widths.items():
        if name + suffix not in names and name != "coord":
            continue
        try:
            values = folders.array(path := folder / (name + suffix))
            arrays[name] = values.reshape(len(arrays["coord"]) if arrays else -1, width)
        except (OSError, ValueError, EOFError, KeyError) as error:
            # Either file may be the one that was cut off.
            counted = f", of which coord{suffix} has {len(arrays['coord'])}" if arrays else ""
            problem = (
                f"{path.relative_to(source.path)} is missing, cut off, or lacks {width} "
                f"numbers for each frame{counted} ({str(error).partition(';')[0]})"
            )
            if name != "virial":
                raise InputError(problem) from None
            source.notes[name] = problem
    if is_periodic and "box" not in arrays and not source.cell_is_given:
        raise InputError(
            f"{folder.name} has neither a box nor a nopbc file: give system.cell=[a,b,c], "
            "or system.pbc=false for molecules"
        )
    return arrays


def _frame(
    type_map: TypeMap, types: NDArray[np.int64], load: Callable[[], Arrays], index: int
) -> Atoms:
    row = {name: np.array(values[index]) for name, values in load().items()}
    types = _whole(row.get("real_atom_types", types), "real_atom_types")
    real = types >= 0  # the rest is padding
    atoms = Atoms(mapped(types[real], type_map, first=0), row["coord"].reshape(-1, 3)[real])
    if "box" in row:
        atoms.cell, atoms.pbc = row["box"].reshape(3, 3), True
    if "force" in row:
        atoms.arrays["force"] = row["force"].reshape(-1, 3)[real]
    atoms.info.update({name: row[name] for name in ("energy", "virial") if name in row})
    return atoms
