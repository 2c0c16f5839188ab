"""A folder or an HDF5 file, with DeePMD's systems or other training sets at any depth."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from forcebench.errors import InputError
from forcebench.systems.readers import arrays, deepmd, folders
from forcebench.systems.readers.source import IndexedFrame, Source


def frames(source: Source) -> Iterator[IndexedFrame]:
    places = folders.walk(source.path, source.notes, set())
    wanted = (one for one in places if deepmd.is_system(one[1]) or _is_group(*one))
    if not (first := next(wanted, None)):
        kind = "a folder" if source.path.is_dir() else "an HDF5 file"
        raise InputError(
            f"{kind} must hold DeePMD's type.raw, or HDF5 datasets such as atomic_numbers and "
            "positions, at any depth"
        )
    found = chain([first], wanted)
    if source.path.is_dir() or deepmd.is_system(first[1]):
        listed = list(found)
        if systems := [one for one in listed if deepmd.is_system(one[1])]:
            return deepmd.frames(source, systems)
        found = chain(listed)
    # Not listed first, since one file may have a million groups, of which few are selected.
    return arrays.hdf5_frames(source, (path for path, _ in found))


def _is_group(path: Path, names: set[str]) -> bool:
    return arrays.holds_frames(names) and not path.is_dir()
