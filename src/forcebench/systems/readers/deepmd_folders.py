"""Where DeePMD-kit keeps its systems: in folders on disk, or in the groups of an HDF5 file."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from forcebench.errors import InputError
from forcebench.systems.readers.source import Source

HDF5_SUFFIXES = (".hdf5", ".h5", ".hdf")


@dataclass(frozen=True)
class DiskFolder:
    path: Path

    def __truediv__(self, name: str) -> "DiskFolder":
        return DiskFolder(self.path / name)

    def names(self) -> set[str]:
        return {entry.name for entry in self.path.iterdir()}

    def sets(self) -> list[str]:
        return sorted(entry.name for entry in self.path.glob("set.*") if not entry.is_file())

    def words(self, name: str) -> list[str]:
        return "".join(Source(self.path / name).lines()).split()

    def array(self, name: str) -> NDArray[Any]:
        """NumPy files are mapped, so that only selected frames are read."""
        if name.endswith(".npy"):
            return np.load(self.path / name, mmap_mode="r")
        return np.loadtxt(Source(self.path / name).lines(), ndmin=2)


@dataclass(frozen=True)
class Hdf5Folder:
    file: Path
    group: str = "."

    @property
    def path(self) -> Path:
        return self.file / self.group

    def __truediv__(self, name: str) -> "Hdf5Folder":
        return Hdf5Folder(self.file, f"{self.group}/{name}")

    def names(self) -> set[str]:
        with self.opened() as group:
            return set(group)

    def sets(self) -> list[str]:
        return sorted(name for name in self.names() if name.startswith("set."))

    def words(self, name: str) -> list[str]:
        values = self.array(name).ravel().tolist()
        return [value.decode() if isinstance(value, bytes) else str(value) for value in values]

    def array(self, name: str) -> NDArray[Any]:
        with self.opened() as group:
            return np.asarray(group[name][()])

    @contextmanager
    def opened(self) -> Iterator[Any]:
        try:
            h5py = import_module("h5py")
        except ImportError:
            raise InputError(f"{self.file.name} is HDF5, which needs: pip install h5py") from None
        if not h5py.is_hdf5(self.file):
            raise InputError(f"{self.file.name} is neither a folder nor an HDF5 file")
        with h5py.File(self.file, "r") as root:
            yield root[self.group]


Folder = DiskFolder | Hdf5Folder


def systems_in(source: Source) -> list[Folder]:
    """At any depth and through links, each once, in the order of their paths."""
    return list(_on_disk(source.path, set(), source.notes))


def _on_disk(path: Path, seen: set[Path], notes: dict[str, str]) -> Iterator[Folder]:
    if (real := path.resolve()) in seen:
        return
    seen.add(real)
    if path.is_file():
        yield from _in_hdf5(path)
        return
    entries = sorted(path.iterdir())
    if _is_system({entry.name for entry in entries}):
        yield DiskFolder(path)
    for entry in entries:
        is_hdf5 = entry.suffix.lower() in HDF5_SUFFIXES and not entry.name.startswith(".")
        if entry.is_symlink() and not entry.exists():
            notes.setdefault("links", f"passed over links that lead nowhere, such as {entry}")
        # A link back to a parent would bring in that parent's other folders.
        elif (entry.is_dir() or is_hdf5) and not real.is_relative_to(entry.resolve()):
            yield from _on_disk(entry, seen, notes)


def _in_hdf5(path: Path) -> list[Folder]:
    def walk(folder: Hdf5Folder, group: Any, seen: set[Any]) -> Iterator[Folder]:
        seen.add(group.id)
        if _is_system(set(group)):
            yield folder
        for name in sorted(group):
            if hasattr(member := group[name], "keys") and member.id not in seen:
                yield from walk(folder / name, member, seen)

    with (root := Hdf5Folder(path)).opened() as group:
        return list(walk(root, group, set()))


def _is_system(names: set[str]) -> bool:
    """Also one that has lost its types, so that it is refused and not passed over."""
    return any(re.fullmatch(r"(type|coord)\.raw|set\.\d+", name) for name in names)
