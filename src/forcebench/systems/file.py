"""A user's structures: frames of a file that ASE reads, or of a DeePMD folder."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.cell import Cell

from forcebench.core import limits
from forcebench.core.frames import Frame
from forcebench.core.neighbours import neighbour_list
from forcebench.core.settings import require_count
from forcebench.errors import InputError
from forcebench.systems import readers
from forcebench.systems.readers.source import IndexedFrame, Source, TypeMap, atomic_number
from forcebench.systems.workload import Workload

_OVERLAP = 0.1  # Å
_THINNEST = 0.02  # Å; the least singular value of a periodic cell
_SO_FAR = "choose fewer with system.frames, because the batch up to here"

Selection = int | str | Sequence[int] | None


def file(
    path: str | Path,
    repeat: Sequence[int] = (1, 1, 1),
    *,
    frames: Selection = None,
    structures: int | None = None,
    type_map: TypeMap = None,
    cell: Any = None,
    pbc: bool | Sequence[bool] | None = None,
    format: str | None = None,
    seed: int = 0,
) -> Workload:
    """The selected `frames` as one batch, cut or cycled to `structures`.

    Their labels are kept if every one has an energy and forces.
    """
    if not isinstance(path, str | Path) or not str(path):
        raise InputError("system=file needs system.path=FILE")
    if structures is not None:
        require_count("system.structures", structures)
    cell, pbc = _cell(cell), _pbc(pbc)
    _check_type_map(type_map)
    source = Source(Path(path).expanduser(), type_map, cell is not None or pbc is not None)
    found: list[tuple[str, Atoms]] = []
    total = 0
    for index, indexed in _within_limit(
        islice(_selected(source, format, frames, str(path)), structures), path
    ):
        place = f"{path}, frame {index}"
        with _naming(place, f" (from line {indexed.line})" if indexed.line else ""):
            atoms = indexed.read()
            labels = getattr(atoms.calc, "results", {})
            limits.require_few_atoms(total := total + len(atoms), _SO_FAR)
            if cell is not None:
                atoms.cell, atoms.pbc = cell, True
            atoms.pbc = atoms.pbc if pbc is None else pbc
            _check(Frame.from_atoms(atoms), labels)
        found.append((place, atoms))
    if not found:
        raise InputError(f"{path}: there is no structure in it")
    count = structures or len(found)
    limits.require_few_atoms(total * count // len(found), f"the batch from {path}")
    places, batch = zip(*islice(cycle(found), count), strict=True)
    workload = replace(Workload.from_atoms(batch, repeat), places=places)
    results = [getattr(atoms.calc, "results", {}) for atoms in batch]
    if not all("energy" in each and "forces" in each for each in results):
        return workload
    return replace(
        workload,
        energies=np.array([each["energy"] for each in results], dtype=np.float64),
        forces=np.concatenate([each["forces"] for each in results], dtype=np.float64),
    )


def _within_limit(
    selected: Iterable[tuple[int, IndexedFrame]], path: str | Path
) -> list[tuple[int, IndexedFrame]]:
    """Counts before any frame is parsed, which takes a hundred times as long."""
    kept, total = [], 0
    for index, indexed in selected:
        limits.require_few_atoms(
            total := total + indexed.atoms, f"{path}, frame {index}: {_SO_FAR}"
        )
        kept.append((index, indexed))
    return kept


@contextmanager
def _naming(place: str, detail: str = "") -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}{detail}") from None
    except Exception as error:  # ASE's readers fail with whatever their parsing runs into
        cause = " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")[:200]
        raise InputError(f"{place}: cannot read it ({cause}){detail}") from None


def _selected(
    source: Source, format: str | None, frames: Selection, name: str
) -> Iterator[tuple[int, IndexedFrame]]:
    """Reads no further than the last frame that is asked for, unless it is counted from the end."""
    wanted = _indices(frames)

    def every() -> Iterator[tuple[int, IndexedFrame]]:
        with _naming(name):
            yield from enumerate(readers.frames(source, format))

    def count() -> int:
        return sum(1 for _ in every())

    if isinstance(wanted, slice):
        if min(wanted.start or 0, wanted.stop or 0, wanted.step or 0) >= 0:
            chosen = islice(every(), wanted.start, wanted.stop, wanted.step)
            if first := next(chosen, None):
                yield first
                yield from chosen
            elif total := count():
                raise InputError(
                    f"{name}: system.frames={frames} selects none of its {total} frames"
                )
            return
        wanted = list(range(count())[wanted])
    length = count() if min(wanted, default=0) < 0 else 0
    wanted = [index + length if index < 0 else index for index in wanted]
    needed = set(wanted)
    kept = {n: indexed for n, indexed in islice(every(), max([0, *needed]) + 1) if n in needed}
    if not wanted or needed - kept.keys():
        raise InputError(f"{name}: system.frames={frames} is outside its {count()} frames")
    yield from ((index, kept[index]) for index in wanted)


def _indices(frames: Selection) -> slice | list[int]:
    if isinstance(frames, str) and re.fullmatch(r"(-?\d+)?:(-?\d+)?(:(-?0*[1-9]\d*)?)?", frames):
        return slice(*(int(part) if part else None for part in frames.split(":")))
    listed = frames if isinstance(frames, list | tuple) else [frames]
    if frames is not None and not all(type(index) is int for index in listed):
        raise InputError(
            f"system.frames must be an index, a list such as [0,5] or a slice such as 10:50:2, "
            f"not {frames}"
        )
    return slice(None) if frames is None else [int(str(index)) for index in listed]


def _cell(given: Any) -> Cell | None:
    if given is None:
        return None
    try:
        values = np.array(given, dtype=np.float64)
        return Cell.new(values.reshape(3, 3) if values.size == 9 else values)
    except (ValueError, TypeError, AssertionError):
        raise InputError(
            "system.cell must be three lengths, three lengths and three angles, or three lattice "
            f"vectors, not {given}"
        ) from None


def _pbc(given: Any) -> Any:
    listed = given if isinstance(given, list | tuple) else [given] * 3
    if given is not None and (len(listed) != 3 or any(one not in (0, 1) for one in listed)):
        raise InputError(f"system.pbc must be true, false or like [true,true,false], not {given}")
    return given


def _check_type_map(type_map: object) -> None:
    if not isinstance(type_map, list | tuple | dict | None):
        raise InputError(f"system.type_map must be a list such as [O,H], not {type_map}")
    with _naming("system.type_map"):
        for symbol in type_map.values() if isinstance(type_map, dict) else type_map or ():
            atomic_number(symbol)


def _check(frame: Frame, labels: dict[str, Any]) -> None:
    if not len(frame.numbers):
        raise InputError("there are no atoms")
    if not frame.numbers.all():
        raise InputError(f"atom {frame.numbers.argmin()} has no chemical element")
    if not (sound := (np.abs(frame.positions) < limits.FARTHEST).all(1)).all():
        raise InputError(
            f"atom {sound.argmin()} is at {frame.positions[sound.argmin()].tolist()}: NaN, "
            f"infinite or beyond {limits.FARTHEST:.0e} Å"
        )
    if not all(np.isfinite(labels[name]).all() for name in labels.keys() & {"energy", "forces"}):
        raise InputError("the energy or forces hold NaN or infinity")
    _check_cell(frame)
    # First those that share a small cube, whose pairs may be too many to list.
    cubes = np.floor(frame.positions / (_OVERLAP / 2))
    _, firsts, cube = np.unique(cubes, axis=0, return_index=True, return_inverse=True)
    atoms = np.stack([firsts[cube], np.arange(len(cube))])
    pairs = atoms[:, atoms[0] != atoms[1]]
    pairs = pairs if pairs.size else neighbour_list(frame, _OVERLAP)[0]
    if pairs.size:
        first, second = pairs[:, 0]
        raise InputError(f"atoms {first} and {second} overlap (closer than {_OVERLAP} Å)")


def _check_cell(frame: Frame) -> None:
    periodic = frame.cell[frame.pbc]
    if not np.isfinite(frame.cell).all():
        raise InputError("the cell holds NaN or infinity")
    if len(periodic) and not periodic.any():
        raise InputError(
            "it is periodic but has no cell: give system.cell=[a,b,c] or system.pbc=false"
        )
    if len(periodic) and np.linalg.svd(periodic, compute_uv=False).min() < _THINNEST:
        raise InputError(
            f"the periodic cell is singular: {frame.cell.tolist()}. For a slab or a wire, say "
            "which directions are periodic, as in system.pbc=[true,true,false]"
        )
