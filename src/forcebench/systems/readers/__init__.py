"""Finds a file's frames. The formats that people edit by hand get a reader in front of ASE's."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ase.io
from ase.io.formats import UnknownFileTypeError, filetype

from forcebench.errors import InputError
from forcebench.systems.readers import cif, deepmd, lammps, pdb, poscar, xyz
from forcebench.systems.readers.source import IndexedFrame, Source

_READERS: dict[str, Callable[[Source], Iterator[IndexedFrame]]] = {
    "extxyz": xyz.frames,
    "xyz": xyz.frames,
    "cif": cif.frames,
    "proteindatabank": pdb.frames,
    "vasp": poscar.frames,
    "vasp-xdatcar": poscar.trajectory_frames,
    "lammps-data": lammps.data_frames,
    "lammps-dump-text": lammps.dump_frames,
    "deepmd": deepmd.frames,
}
_SUFFIXES = {
    **dict.fromkeys([".xyz", ".extxyz", ".exyz"], "extxyz"),
    **dict.fromkeys([".pdb", ".ent"], "proteindatabank"),
    **dict.fromkeys([".vasp", ".poscar"], "vasp"),
    ".cif": "cif",
    ".lmp": "lammps-data",
}
_HEAD = 40  # lines


def frames(source: Source, format: str | None = None) -> Iterator[IndexedFrame]:
    if not source.path.exists():
        raise InputError("no such file")
    if source.path.is_file() and source.path.stat().st_size == 0:
        raise InputError("the file is empty")
    format = format or _format_of(source)
    if format in _READERS:
        return _READERS[format](source)
    if format not in ase.io.formats.ioformats:
        raise InputError(f"system.format={format} is neither deepmd nor one of ASE's formats")
    return _by_ase(source, format)


def _by_ase(source: Source, format: str) -> Iterator[IndexedFrame]:
    with TemporaryDirectory() as folder:
        path = source.path
        if path.is_file() and not ase.io.formats.ioformats[format].isbinary and source.is_wrapped():
            path = Path(folder) / source.inner_name
            with path.open("w", encoding="utf-8") as clean:
                clean.writelines(source.lines())
        for atoms in ase.io.iread(str(path), ":", format, do_not_split_by_at_sign=True):
            yield IndexedFrame(partial(_same, atoms), atoms=len(atoms))


def _same(atoms: ase.Atoms) -> ase.Atoms:
    return atoms


def _format_of(source: Source) -> str:
    path = source.path
    if path.is_dir() and deepmd.systems_in(path):
        return "deepmd"
    if path.is_dir() and not (path / "metadata.json").exists():  # which ASE's bundles have
        raise InputError("a folder must hold DeePMD's type.raw, or folders that do")
    if path.is_file():
        inner = Path(source.inner_name)
        lines: Any = source.lines()
        with closing(lines):
            head = "".join(islice(lines, _HEAD))
        if head.startswith("ITEM: "):
            return "lammps-dump-text"
        if re.search(r"^ *\d+ +atom types", head, re.M):
            return "lammps-data"
        if inner.stem.upper().startswith("XDATCAR") and inner.suffix.lower() not in _SUFFIXES:
            return "vasp-xdatcar"
        if inner.suffix.lower() in _SUFFIXES:
            return _SUFFIXES[inner.suffix.lower()]
        if (
            re.search("poscar|contcar", inner.stem, re.I)
            and inner.suffix[1:] not in ase.io.formats.ioformats
        ):
            return "vasp"
    try:
        if (format := filetype(str(path))) in ase.io.formats.ioformats:
            return format
    except UnknownFileTypeError:
        pass
    raise InputError("its format is not known: give system.format=NAME")
