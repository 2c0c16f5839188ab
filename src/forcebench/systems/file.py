"""A user's structures: frames of a file that ASE reads, or of a training set."""

import logging
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from ase.cell import Cell

from forcebench.core import limits
from forcebench.core.frames import Frame
from forcebench.core.settings import require_count
from forcebench.errors import InputError
from forcebench.systems.geometry import require_usable
from forcebench.systems.labels import Labels, labelled, labels_of, why_unused
from forcebench.systems.progress import tracked
from forcebench.systems.readers.elements import atomic_number
from forcebench.systems.readers.source import IndexedFrame, Source, TypeMap
from forcebench.systems.selection import Selection, naming, selected
from forcebench.systems.stated_units import StatedUnits
from forcebench.systems.workload import Workload, described

_SO_FAR = "choose fewer with system.frames, because the batch up to here"

_log = logging.getLogger(__name__)


class _Read(NamedTuple):
    number: int
    atoms: Atoms
    labels: Labels
    units: StatedUnits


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
    energy_key: str | None = None,
    forces_key: str | None = None,
    stress_key: str | None = None,
    seed: int = 0,
) -> Workload:
    """The selected `frames` as one batch, cut or cycled to `structures`.

    Their labels are kept if every one has an energy and forces. One line on stderr says which.
    """
    if not isinstance(path, str | Path) or not str(path):
        raise InputError("system=file needs system.path=FILE")
    if structures is not None:
        require_count("system.structures", structures)
    cell, pbc = _cell(cell), _pbc(pbc)
    _check_type_map(type_map)
    keys = {"energy": energy_key, "forces": forces_key, "stress": stress_key}
    source = Source(Path(path).expanduser(), type_map, cell is not None or pbc is not None)
    chosen = _within_limit(islice(selected(source, format, frames, str(path)), structures), path)
    found: list[_Read] = []
    total = 0
    with tracked(chosen, f"Reading {source.path.name}") as each:
        for index, indexed in each:
            line = f" (from line {indexed.line})" if indexed.line else ""
            with naming(f"{path}, frame {index}", line):
                atoms = indexed.read()
                limits.require_few_atoms(total := total + len(atoms), _SO_FAR)
                units = StatedUnits.of(atoms.info)
                units.convert_lengths(atoms)
                if cell is not None:
                    atoms.cell, atoms.pbc = cell, True
                atoms.pbc = atoms.pbc if pbc is None else pbc
                require_usable(Frame.from_atoms(atoms))
                wanted = keys if energy_key or forces_key else keys | dict(indexed.keys)
                found.append(_Read(index, atoms, labels_of(atoms, wanted, units), units))
    if not found:
        raise InputError(f"{path}: there is no structure in it, or it is cut off before the first")
    count = structures or len(found)
    limits.require_few_atoms(total * count // len(found), f"the batch from {path}")
    indices, batch, labels, _ = zip(*islice(cycle(found), count), strict=True)
    places = tuple(f"{path}, frame {index}" for index in indices)
    workload = labelled(replace(Workload.from_atoms(batch, repeat), places=places), labels)
    _tell(path, [*source.notes.values(), *_conversions(found, path)], workload, labels, indices)
    return workload


def _within_limit(
    chosen: Iterable[tuple[int, IndexedFrame]], path: str | Path
) -> list[tuple[int, IndexedFrame]]:
    """Counts before any frame is parsed, which takes a hundred times as long."""
    kept, total = [], 0
    with tracked(chosen, f"Finding the frames of {Path(path).name}") as each:
        for index, indexed in each:
            total += indexed.atoms
            limits.require_few_atoms(total, f"{path}, frame {index}: {_SO_FAR}")
            kept.append((index, indexed))
    return kept


def _conversions(found: list[_Read], path: str | Path) -> list[str]:
    """A note on the units, which a writer may have stated only once for all its frames."""
    converted = {pair for one in found for pair in one.units.converted.items()}
    for kind, unit in sorted(converted):
        for index, _, labels, units in found:
            if not (units.units or units.converted) and kind in ("length", *labels.keys):
                raise InputError(
                    f"{path}, frame {index}: it states no units, but other frames are in {unit}. "
                    "State them in every frame"
                )
    names = ", ".join(sorted({unit for _, unit in converted}))
    return [f"converted from {names}"] if names else []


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
    with naming("system.type_map"):
        for symbol in type_map.values() if isinstance(type_map, dict) else type_map or ():
            atomic_number(symbol)


def _tell(
    path: str | Path,
    notes: list[str],
    workload: Workload,
    labels: Sequence[Labels],
    indices: Sequence[int],
) -> None:
    count = len(workload.base)
    said = [*notes, f"{count:,} structure{'s' * (count > 1)}"]
    if unused := why_unused(labels, indices):
        _log.warning("%s: %s", path, "; ".join([*said, unused]))
        return
    said.append(described(workload.label_keys))
    if workload.label_keys and "stress" in labels[0].remarks:
        said.append(labels[0].remarks["stress"])
    print(f"{path}: {'; '.join(said)}", file=sys.stderr)
