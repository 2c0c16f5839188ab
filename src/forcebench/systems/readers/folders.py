"""Arrays by their paths, on disk or inside an HDF5 file, as in `data.h5/water/type.raw`."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from forcebench.errors import InputError
from forcebench.systems.readers.source import Source

HDF5_SUFFIXES = (".hdf5", ".h5", ".hdf")

Folder = tuple[Path, set[str]]  # a folder or an HDF5 group, and the names in it


def walk(path: Path, notes: dict[str, str], seen: set[Path]) -> Iterator[Folder]:
    """At any depth and through links, each once, in the order of their paths."""
    if (real := path.resolve()) in seen:
        return
    seen.add(real)
    if path.is_file():
        yield from _groups(path, in_hdf5(path), set())
        return
    yield path, names(path)
    for entry in sorted(path.iterdir()):
        is_hdf5 = entry.suffix.lower() in HDF5_SUFFIXES and not entry.name.startswith(".")
        if entry.is_symlink() and not entry.exists():
            notes.setdefault("links", f"passed over links that lead nowhere, such as {entry}")
        # A link back to a parent would bring in that parent's other folders.
        elif (entry.is_dir() or is_hdf5) and not real.is_relative_to(entry.resolve()):
            yield from walk(entry, notes, seen)


def _groups(path: Path, group: Any, seen: set[Any]) -> Iterator[Folder]:
    seen.add(group.id)
    yield path, set(group)
    # mace-torch's config_10 comes after its config_9.
    for name in sorted(group, key=lambda name: (len(name) * name.startswith("config_"), name)):
        if hasattr(member := group[name], "keys") and member.id not in seen:
            yield from _groups(path / name, member, seen)


def names(path: Path) -> set[str]:
    return {entry.name for entry in path.iterdir()} if path.is_dir() else set(in_hdf5(path))


def array(path: Path) -> NDArray[Any]:
    """NumPy files are mapped, so that only selected frames are read."""
    if not path.parent.is_dir():
        return np.asarray(in_hdf5(path)[()])
    if path.suffix == ".npy":
        return np.load(path, mmap_mode="r")
    return np.loadtxt(Source(path).lines(), ndmin=2)


def words(path: Path) -> list[str]:
    if path.parent.is_dir():
        return "".join(Source(path).lines()).split()
    return as_words(array(path))


def as_words(values: Any) -> list[str]:
    return [x.decode() if isinstance(x, bytes) else str(x) for x in np.ravel(values).tolist()]


def in_hdf5(path: Path) -> Any:
    """A group or a dataset. Its file stays open as long as it is held."""
    file = next(place for place in (path, *path.parents) if place.exists())
    try:
        h5py = import_module("h5py")
    except ImportError:
        raise InputError(f"{file.name} is HDF5, which needs: pip install h5py") from None
    if not h5py.is_hdf5(file):
        raise InputError(f"{file.name} is neither a folder nor an HDF5 file")
    return h5py.File(file, "r")[path.relative_to(file).as_posix()]
