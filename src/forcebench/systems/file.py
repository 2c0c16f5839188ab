"""A user's structures: every frame of a file that ASE reads."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
from ase import Atoms

from forcebench.errors import InputError
from forcebench.frames import Frame
from forcebench.neighbours import neighbour_list
from forcebench.systems.workload import Workload

_OVERLAP = 0.1  # Å


def file(path: str | Path, repeat: Sequence[int] = (1, 1, 1), *, seed: int = 0) -> Workload:
    """All frames as one batch, with their labels if every frame has an energy and forces."""
    if not isinstance(path, str | Path) or not str(path):
        raise InputError("system=file needs system.path=FILE")
    structures = _read(Path(path).expanduser())
    for index, atoms in enumerate(structures):
        try:
            _check(Frame.from_atoms(atoms))
        except InputError as error:
            raise InputError(f"{path}, frame {index}: {error}") from None
    workload = Workload.from_atoms(structures, repeat)
    labels: list[dict[str, Any]] = [getattr(atoms.calc, "results", {}) for atoms in structures]
    if not all("energy" in each and "forces" in each for each in labels):
        return workload
    for index, each in enumerate(labels):
        if not (np.isfinite(each["energy"]) and np.isfinite(each["forces"]).all()):
            raise InputError(f"{path}, frame {index}: the energy or forces hold NaN or infinity")
    return replace(
        workload,
        energies=np.array([each["energy"] for each in labels], dtype=np.float64),
        forces=np.concatenate([each["forces"] for each in labels], dtype=np.float64),
    )


def _read(path: Path) -> list[Atoms]:
    if not path.exists():
        raise InputError(f"{path}: no such file")
    if path.is_file() and path.stat().st_size == 0:
        raise InputError(f"{path}: the file is empty")
    try:
        structures = list(ase.io.iread(str(path), ":", do_not_split_by_at_sign=True))
    except Exception as error:  # ASE's readers fail with whatever their parsing runs into
        cause = " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")
        raise InputError(f"{path}: ASE cannot read it ({cause})") from None
    if not structures:
        raise InputError(f"{path}: ASE finds no structure in it")
    return structures


def _check(frame: Frame) -> None:
    if not len(frame.numbers):
        raise InputError("there are no atoms")
    if not frame.numbers.all():
        raise InputError(f"atom {frame.numbers.argmin()} has no chemical element")
    edges, _ = neighbour_list(frame, _OVERLAP)
    if edges.size:
        first, second = edges[:, 0]
        raise InputError(f"atoms {first} and {second} overlap (closer than {_OVERLAP} Å)")
