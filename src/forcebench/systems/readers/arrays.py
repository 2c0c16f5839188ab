"""Training sets as named arrays, in an .npz file or in the groups of an HDF5 file."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms

from forcebench.errors import InputError
from forcebench.systems.label_names import WORDS
from forcebench.systems.readers import folders
from forcebench.systems.readers.atom_types import mapped
from forcebench.systems.readers.elements import atomic_number
from forcebench.systems.readers.source import IndexedFrame, Source
from forcebench.systems.stated_units import StatedUnits

Arrays = dict[str, Any]


class _Layout(NamedTuple):
    """A published set, known by its arrays' names, with the units that its authors give."""

    name: str
    marks: set[str]
    units: dict[str, str]
    keys: dict[str, str]


_KCAL = {"length": "Å", "energy": "kcal/mol"}
_HARTREE = {"length": "Å", "energy": "hartree"}
_RMD17 = {"energy": "energies", "forces": "forces"}
_ANI_1X = {"energy": "wb97x_dz.energy", "forces": "wb97x_dz.forces"}
_NPZ_LAYOUTS = [
    _Layout("rMD17", {"nuclear_charges", "coords"}, _KCAL, _RMD17),
    _Layout("sGDML", {"z", "R"}, _KCAL, {"energy": "E", "forces": "F"}),
]
_HDF5_LAYOUTS = [
    _Layout("ANI-1x", {"coordinates", "wb97x_dz.energy"}, _HARTREE, _ANI_1X),
    _Layout("ANI", {"species", "coordinates"}, _HARTREE, {}),
    _Layout("SPICE", {"atomic_numbers", "conformations"}, _HARTREE | {"length": "Bohr"}, {}),
]
_PARTS = {
    "numbers": (
        "atomic_numbers",
        "nuclear_charges",
        "numbers",
        "z",
        "Z",
        "species",
        "symbols",
        "types",
    ),
    "positions": ("positions", "pos", "coordinates", "coords", "coord", "conformations", "R"),
    "cell": ("cell", "cells", "unit_cell", "lattice", "lattices", "lattice_vectors", "box"),
    "pbc": ("pbc",),
}
_RANKS = {"numbers": 1, "positions": 2, "cell": 2, "pbc": 1}  # in one frame
_LABELS = {"E", "F", *WORDS["energy"], *WORDS["forces"]}
# The first COMP6 holds gradients as `forces`, and only its files' names tell it from ANI.
_COMP6 = re.compile(
    r"ani_md_bench|drugbank_testset|gdb1[13]_\d\d_test\d+|tripeptide_full|s66x8_wb97x"
)


def holds_frames(names: Collection[str]) -> bool:
    return all(_name_of(part, names) for part in ("numbers", "positions"))


def npz_frames(source: Source) -> Iterator[IndexedFrame]:
    arrays: Arrays = {}
    with source.path.open("rb") as file, np.lib.npyio.NpzFile(file) as saved:
        for name in saved:
            with suppress(ValueError):  # a pickle, which is never loaded
                arrays[name] = saved[name]
    if not holds_frames(arrays):
        raise InputError(
            "it needs arrays such as atomic_numbers and positions, or z and R, that are no "
            f"pickles, but has {', '.join(arrays) or 'none'}"
        )
    return _frames(source, lambda: arrays, _NPZ_LAYOUTS)


def hdf5_frames(source: Source, groups: Iterator[Path]) -> Iterator[IndexedFrame]:
    arrays_of = lru_cache(maxsize=1)(_in_group)  # one file is open at a time
    for group in groups:
        yield from _frames(source, partial(arrays_of, group), _HDF5_LAYOUTS)


def _in_group(path: Path) -> Arrays:
    """Its datasets, which stay on disk, and the units in their attributes and in those above."""
    group = folders.in_hdf5(path)
    members = dict(group) | dict(group.get("properties", {}))  # mace-torch's
    arrays = {name: one for name, one in members.items() if hasattr(one, "dtype")}
    for name in list(arrays):
        # mace-torch stores a label that a frame lacks as the word None, or with a weight of zero.
        weight = group.get(f"property_weights/{name}", group.get(f"{name}_weight"))
        if (weight and _text(weight) in ("0", "0.0")) or _is_none(arrays[name]):
            del arrays[name]
    if "forces" in arrays and _COMP6.match(Path(group.file.filename).name):
        arrays["gradient"] = arrays.pop("forces")
    subjects = {_name_of("positions", arrays): "length", _name_of("cell", arrays): "cell"}
    units = {
        f"{subjects.get(name, name)}_unit": value
        for name, one in arrays.items()
        for key, value in one.attrs.items()
        if key.lower() in ("unit", "units")
    }
    above = dict(group.file.attrs) | dict(group.parent.attrs) | dict(group.attrs)
    return arrays | {
        key: np.asarray(x) for key, x in (above | units).items() if "unit" in key.lower()
    }


def _frames(
    source: Source, load: Callable[[], Arrays], layouts: list[_Layout]
) -> Iterator[IndexedFrame]:
    arrays = load()
    parts = {part: name for part in _PARTS if (name := _name_of(part, arrays))}
    shape = arrays[parts["positions"]].shape
    if len(shape) not in (2, 3) or shape[-1] != 3:
        raise InputError(f"{parts['positions']} must be (frames, atoms, 3), not {shape}")
    info = {name: _text(one) for name, one in arrays.items() if "unit" in name.lower()}
    keys: dict[str, str] = {}
    if layout := next((one for one in layouts if one.marks <= arrays.keys()), None):
        source.notes["layout"] = f"in the layout of {layout.name}"
        stated = StatedUnits.of(info).units
        info |= {f"{kind}_unit": unit for kind, unit in layout.units.items() if kind not in stated}
        keys = {kind: key for kind, key in layout.keys.items() if key in arrays}
    stacked = [name for part, name in parts.items() if arrays[name].ndim > _RANKS[part]]
    count = shape[0] if len(shape) == 3 else 1
    if unequal := [name for name in stacked if len(arrays[name]) != count]:
        raise InputError(f"{unequal[0]} has {len(arrays[unequal[0]])} rows for {count} frames")
    for index in range(count):
        read = partial(_frame, source, load, parts, info, index)
        yield IndexedFrame(read, atoms=shape[-2], keys=keys)


def _frame(
    source: Source, load: Callable[[], Arrays], parts: Mapping[str, str], info: Arrays, index: int
) -> Atoms:
    arrays = load()
    own = {
        part: np.asarray(arrays[name][index if arrays[name].ndim > _RANKS[part] else ()])
        for part, name in parts.items()
    }
    numbers = own["numbers"]
    if numbers.dtype.kind in "SUO":
        numbers = np.array([atomic_number(symbol) for symbol in numbers.astype(str).tolist()])
    elif parts["numbers"] == "types":
        numbers = mapped(numbers, source.type_map, first=0)
    atoms = Atoms(numbers, own["positions"], info=info)
    if "cell" in own:
        has_columns = parts["cell"] == "lattice" and "R" in arrays  # sGDML's vectors
        atoms.cell = own["cell"].T if has_columns else own["cell"]
    atoms.pbc = own.get("pbc", atoms.cell.any(1))
    positions = arrays[parts["positions"]]
    for name, values in arrays.items():
        if values.dtype.kind not in "fiu" or name in parts.values() or name in info:
            continue
        if positions.ndim == 2:
            atoms.info[name] = values[()]
        elif values.shape[:1] == positions.shape[:1]:
            atoms.info[name] = values[index]
        elif name in _LABELS:
            raise InputError(f"{name} has the shape {values.shape}, for {len(positions)} frames")
    return atoms


def _name_of(part: str, names: Collection[str]) -> str:
    return next((name for name in _PARTS[part] if name in names), "")


def _is_none(values: Any) -> bool:
    return values.dtype.kind == "O" and _text(values) == "None"


def _text(values: Any) -> str:
    return " ".join(folders.as_words(values[()])) if values.size < 10 else ""
