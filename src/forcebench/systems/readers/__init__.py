"""Finds a file's frames. The formats that people edit by hand get a reader in front of ASE's."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from ase.io.formats import UnknownFileTypeError, filetype, ioformats

from forcebench.errors import InputError
from forcebench.systems.readers import (
    arrays,
    cif,
    folders,
    gromacs,
    lammps_data,
    lammps_dump,
    mtp,
    other_formats,
    outcar,
    pdb,
    poscar,
    trees,
    xyz,
)
from forcebench.systems.readers.source import IndexedFrame, Source

_READERS: dict[str, Callable[[Source], Iterator[IndexedFrame]]] = {
    "extxyz": xyz.frames,
    "xyz": xyz.frames,
    "cif": cif.frames,
    "proteindatabank": pdb.frames,
    "gromacs": gromacs.gro_frames,
    "gromos": gromacs.g96_frames,
    "vasp": poscar.frames,
    "vasp-xdatcar": poscar.trajectory_frames,
    "vasp-out": outcar.frames,
    "lammps-data": lammps_data.frames,
    "lammps-dump-text": lammps_dump.frames,
    "mtp": mtp.frames,
    "npz": arrays.npz_frames,
    **dict.fromkeys(["deepmd", "hdf5"], trees.frames),
}
_SUFFIXES = {
    **dict.fromkeys([".xyz", ".extxyz", ".exyz"], "extxyz"),
    **dict.fromkeys([".pdb", ".ent"], "proteindatabank"),
    **dict.fromkeys([".vasp", ".poscar"], "vasp"),
    **dict.fromkeys(folders.HDF5_SUFFIXES, "hdf5"),
    ".npz": "npz",
    ".db": "db",
    ".cif": "cif",
    ".gro": "gromacs",
    ".g96": "gromos",
    ".lmp": "lammps-data",
}
_STARTS = {
    r"\A\s*ITEM: ": "lammps-dump-text",
    r"^ *\d+ +atom types": "lammps-data",
    r"(?i)^ *BEGIN_CFG$": "mtp",
    r"^<modeling>": "vasp-xml",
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
    if format not in ioformats:
        raise InputError(
            f"system.format={format} is not deepmd, hdf5, npz, mtp or one of ASE's formats"
        )
    return other_formats.frames(source, format)


def _format_of(source: Source) -> str:
    path = source.path
    # ASE's bundles are folders too.
    if path.is_dir() and not ((path / "metadata.json").exists() and (path / "frames").exists()):
        return "deepmd"
    if path.is_file():
        inner = Path(source.inner_name)
        head = "".join(islice(source.lines(), _HEAD))
        for pattern, format in _STARTS.items():
            if re.search(pattern, head, re.M):
                return format
        if inner.stem.upper().startswith("XDATCAR") and inner.suffix.lower() not in _SUFFIXES:
            return "vasp-xdatcar"
        if inner.suffix.lower() in _SUFFIXES:
            return _SUFFIXES[inner.suffix.lower()]
        if head.lstrip().startswith("vasp."):
            return "vasp-out"
        for pattern, format in (("outcar", "vasp-out"), ("poscar|contcar", "vasp")):
            if re.search(pattern, inner.stem, re.I) and inner.suffix[1:] not in ioformats:
                return format
    try:
        if (format := filetype(str(path))) in ioformats:
            return format
    except UnknownFileTypeError:
        pass
    raise InputError("its format is not known: give system.format=NAME")
