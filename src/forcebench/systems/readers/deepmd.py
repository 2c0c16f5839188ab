"""DeePMD-kit's data: raw text, `set.*` of NumPy files, mixed types, HDF5, or a tree of those."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from ase import Atoms
from numpy.typing import ArrayLike, NDArray

from forcebench.core.limits import require_few_atoms
from forcebench.errors import InputError
from forcebench.systems.readers.deepmd_folders import Folder, systems_in
from forcebench.systems.readers.elements import is_element
from forcebench.systems.readers.source import IndexedFrame, Source

Arrays = dict[str, NDArray[Any]]


def frames(source: Source) -> Iterator[IndexedFrame]:
    if not (systems := systems_in(source)):
        kind = "a folder" if source.path.is_dir() else "an HDF5 file"
        raise InputError(f"{kind} must hold DeePMD's type.raw, or folders that do")
    source.notes["systems"] = f"found {len(systems)} system{'s' * (len(systems) > 1)}"
    # One set at a time: each mapped array holds a file open, and a tree can have thousands.
    arrays_of = lru_cache(maxsize=1)(partial(_arrays, source))
    for system in systems:
        names = system.names()
        if "type.raw" not in names:
            raise InputError(f"{_place(source, system, 'type.raw')} is missing")
        types = _whole(system.words("type.raw"), _place(source, system, "type.raw"))
        require_few_atoms(len(types), _place(source, system, "type.raw"))
        own = system.words("type_map.raw") if "type_map.raw" in names else []
        named = replace(source, type_map=own) if own and all(map(is_element, own)) else source
        sets = [(system / name, ".npy") for name in system.sets()] or [(system, ".raw")]
        for folder, suffix in sets:
            load = partial(arrays_of, folder, suffix, len(types), "nopbc" not in names)
            for index in range(len(load()["coord"])):
                yield IndexedFrame(partial(_frame, named, types, load, index), atoms=len(types))


def _place(source: Source, folder: Folder, name: str) -> str:
    return str((folder.path / name).relative_to(source.path))


def _whole(values: ArrayLike, place: str) -> NDArray[np.int64]:
    """NumPy writes floats unless it is told otherwise, and DeePMD-kit accepts them."""
    try:
        numbers = np.array(values, dtype=np.float64)
        if numbers.size and (numbers == np.round(numbers)).all():
            return numbers.astype(np.int64)
    except ValueError:
        pass
    raise InputError(f"{place} must hold a whole number for each atom")


def _arrays(source: Source, folder: Folder, suffix: str, atoms: int, is_periodic: bool) -> Arrays:
    """One row for each frame."""
    widths = {"coord": 3 * atoms, "energy": 1, "force": 3 * atoms, "virial": 9}
    widths |= {"real_atom_types": atoms} | ({"box": 9} if is_periodic else {})
    arrays: Arrays = {}
    names = folder.names()
    for name, width in widths.items():
        if name + suffix not in names and name != "coord":
            continue
        try:
            values = folder.array(name + suffix)
            arrays[name] = values.reshape(len(arrays["coord"]) if arrays else -1, width)
        except (OSError, ValueError, EOFError, KeyError) as error:
            # Either file may be the one that was cut off.
            counted = f", of which coord{suffix} has {len(arrays['coord'])}" if arrays else ""
            problem = (
                f"{_place(source, folder, name + suffix)} is missing, cut off, or lacks {width} "
                f"numbers for each frame{counted} ({str(error).partition(';')[0]})"
            )
            if name != "virial":
                raise InputError(problem) from None
            source.notes[name] = problem
    if is_periodic and "box" not in arrays and not source.cell_is_given:
        raise InputError(
            f"{folder.path.name} has neither a box nor a nopbc file: give system.cell=[a,b,c], "
            "or system.pbc=false for molecules"
        )
    return arrays


def _frame(
    source: Source, types: NDArray[np.int64], load: Callable[[], Arrays], index: int
) -> Atoms:
    row = {name: np.array(values[index]) for name, values in load().items()}
    types = _whole(row.get("real_atom_types", types), "real_atom_types")
    real = types >= 0  # the rest is padding
    atoms = Atoms(source.numbers(types[real], first=0), row["coord"].reshape(-1, 3)[real])
    if "box" in row:
        atoms.cell, atoms.pbc = row["box"].reshape(3, 3), True
    if "force" in row:
        atoms.arrays["force"] = row["force"].reshape(-1, 3)[real]
    atoms.info.update({name: row[name] for name in ("energy", "virial") if name in row})
    return atoms
