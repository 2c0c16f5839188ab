"""Finds a frame's energy, forces and stress, whatever its file calls them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from ase import Atoms
from ase.io.extxyz import per_atom_properties
from ase.stress import voigt_6_to_full_3x3_stress

from forcebench.errors import InputError
from forcebench.systems.label_names import WORDS, candidates, is_gradient, words_of
from forcebench.systems.stated_units import StatedUnits
from forcebench.systems.workload import Floats, Workload

_SHAPES = {"energy": "one number", "forces": "three numbers an atom", "stress": "6 or 9 numbers"}

Values = dict[str, Floats]


@dataclass
class Labels:
    """One frame's, by kind: `energy`, `forces` or `stress`."""

    values: Values = field(default_factory=dict)
    keys: dict[str, str] = field(default_factory=dict)
    remarks: dict[str, str] = field(default_factory=dict)  # on a kind that is not among them


def labels_of(atoms: Atoms, given: Mapping[str, str | None], units: StatedUnits) -> Labels:
    """`given` holds the user's key for each kind. Two keys that could be meant are a question."""
    whole, each = _numbers_in(atoms)
    fitting: dict[str, Values] = {
        "energy": {key: x.reshape(()) for key, x in whole.items() if x.size == 1},
        "forces": {
            key: (-x if is_gradient(key) else x).reshape(-1, 3)
            for key, x in (whole | each).items()
            if x.shape[-2:] == (len(atoms), 3) and x.size == 3 * len(atoms)
        },
        "stress": {key: _stress(key, x, atoms) for key, x in whole.items() if x.size in (6, 9)},
    }
    labels, questions = Labels(), []
    for kind, found in fitting.items():
        key = given.get(kind)
        keys = [one for one in found if one == key] if key else candidates(kind, fitting)
        if any(not np.array_equal(found[one], found[keys[0]], equal_nan=True) for one in keys):
            question = f"the {kind} may be {' or '.join(keys)}: give system.{kind}_key=NAME"
            # No task fits to a stress, so a doubt about it need not stop a run.
            labels.remarks[kind] = question
            questions += [question] * (kind != "stress")
        elif keys and np.isfinite(found[keys[0]]).all():
            labels.keys[kind], labels.values[kind] = keys[0], found[keys[0]]
        elif keys and (key or kind != "stress"):
            what = "stress holds" if kind == "stress" else "energy or forces hold"
            raise InputError(f"the {what} NaN or infinity, in {keys[0]}")
        elif len(atoms) == 1 and kind == "forces":
            labels.values[kind] = np.zeros((1, 3))  # by symmetry, so files often leave them out
        elif key and (kind != "stress" or atoms.pbc.any()):
            raise InputError(
                f"system.{kind}_key={key} is not among its keys with {_SHAPES[kind]}: "
                f"{', '.join(found) or 'it has none'}"
            )
        elif near := [one for one in found if words_of(one) & {kind[0], *WORDS[kind]}]:
            labels.remarks[kind] = f"if {' or '.join(near)} is meant, give system.{kind}_key=NAME"
        elif near := [one for one in [*atoms.info, *each] if words_of(str(one)) & WORDS[kind]]:
            labels.remarks[kind] = f"{near[0]} is not {_SHAPES[kind]}"
    if questions:
        raise InputError("; ".join(questions))
    _convert(labels, units)
    return labels


def _convert(labels: Labels, units: StatedUnits) -> None:
    for kind, size in units.sizes(labels.keys).items():
        if size:
            labels.values[kind] = size * labels.values[kind]
            continue
        key = labels.keys.pop(kind)
        labels.remarks[kind] = f"it states units but none for {key}: add {key}_unit=UNIT"
        del labels.values[kind]
        if kind != "stress":
            raise InputError(labels.remarks[kind])


def labelled(workload: Workload, labels: Sequence[Labels]) -> Workload:
    """With the labels of its structures, if each of them has an energy and forces."""

    def gathered(kind: str) -> list[Floats]:
        return [one.values[kind] for one in labels if kind in one.values]

    kinds = [kind for kind in WORDS if len(gathered(kind)) == len(labels)]
    if "energy" not in kinds or "forces" not in kinds:
        return workload
    keys = {
        kind: ", ".join(dict.fromkeys(one.keys[kind] for one in labels if kind in one.keys))
        for kind in kinds
    }
    return replace(
        workload,
        energies=np.array(gathered("energy")),
        forces=np.concatenate(gathered("forces")),
        stresses=np.array(gathered("stress")) if "stress" in kinds else None,
        label_keys={kind: key for kind, key in keys.items() if key},
    )


def why_unused(labels: Sequence[Labels], indices: Sequence[int]) -> str | None:
    """Why the energies and forces are of no use, if the frames at `indices` have some at all."""
    if not any(one.keys.keys() - {"stress"} or one.remarks.keys() - {"stress"} for one in labels):
        return None
    for kind in ("energy", "forces"):
        if lacking := [n for n, one in enumerate(labels) if kind not in one.values]:
            advice = "choose the others with system.frames" * (len(lacking) < len(labels))
            advice = labels[lacking[0]].remarks.get(kind, advice)
            return (
                f"no labels are used, since {len(lacking)} of {len(labels)} frames have no {kind}, "
                f"the first being frame {indices[lacking[0]]}{'; ' * bool(advice)}{advice}"
            )
    return None


def _numbers_in(atoms: Atoms) -> tuple[Values, Values]:
    """The frame's numbers by their keys: those of the whole, and those of each atom."""
    results = getattr(atoms.calc, "results", {})
    of_atoms = {key: value for key, value in results.items() if key in per_atom_properties}
    of_whole = {key: value for key, value in results.items() if key not in of_atoms}
    whole, each = _numeric(atoms.info | of_whole), _numeric(atoms.arrays | of_atoms)
    del each["positions"]
    if each.keys() >= {"fx", "fy", "fz"}:
        each.setdefault("forces", np.column_stack([each["fx"], each["fy"], each["fz"]]))
    return whole, each


def _numeric(held: Mapping[Any, Any]) -> Values:
    numbers = {}
    for key, value in held.items():
        if not isinstance(value, str | bool | None):
            with suppress(TypeError, ValueError):
                numbers[str(key)] = np.array(value, dtype=np.float64)
    return numbers


def _stress(key: str, values: Floats, atoms: Atoms) -> Floats:
    full = values.reshape(3, 3) if values.size == 9 else voigt_6_to_full_3x3_stress(values.ravel())
    if "virial" not in key.lower():
        return full
    return -full / atoms.cell.volume if atoms.cell.volume else np.full((3, 3), np.nan)
