"""One structure, written down in two ways, gives one result."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch

from forcebench.checking.derivatives import GIVEN
from forcebench.checking.evaluation import Raised
from forcebench.checking.judging import probing, record_sum
from forcebench.checking.model_under_test import ModelUnderTest
from forcebench.checking.structures import PAIR_AXIS, reordered, unwrapped
from forcebench.core.frames import Frame, supercell
from forcebench.errors import Unsupported
from forcebench.verify import tolerances
from forcebench.verify.comparison import relative_errors
from forcebench.verify.verdict import Outcome, outcome_of

BATCH_SIZES = (2, 3, 4, 5, 6, 7, 8, 16, 32)
LARGE_CELL = "large cell"
_IF_NOT_LOCAL = " If the model is meant to see beyond its cutoff, give it `long_range = True`."


def check_equivalence(tested: ModelUnderTest) -> None:
    checks = {"unwrapped positions": _unwrapped, "atoms in another order": _reordered}
    if not tested.is_calculator:
        checks["batches of other sizes"] = _batched
    if tested.is_local and "skewed cell" in tested.sound:
        checks |= {"another cell for one crystal": _other_cell, "slab": _slab}
        if not tested.is_calculator:  # which may cost the cube of the size
            checks[LARGE_CELL] = _large
    if GIVEN in tested.sound and tested.precision == torch.float32:
        checks[GIVEN] = _summed
    for probe, check in checks.items():
        with probing(tested.report, probe):
            check(tested, probe)
    if tested.is_local and tested.report.ok and "batch of molecules" in tested.sound:
        _note_placements(tested)


def batches(tested: ModelUnderTest, sizes: tuple[int, ...] = BATCH_SIZES) -> list[list[Frame]]:
    probes = tested.probes
    make = probes.crystal if "skewed cell" in tested.sound else probes.molecule
    frames = [make(2 + variant % 3, variant) for variant in range(4)]
    return [[frames[place % 4] for place in range(size)] for size in sizes]


def _unwrapped(tested: ModelUnderTest, probe: str) -> None:
    crystal = tested.probes.crystal()
    cause = (
        "moving atoms by whole cells changes the result. An edge is sender + shift @ cell - "
        "receiver, with lattice vectors as rows: use batch.vectors()."
    )
    tested.equal(probe, tested.outputs([unwrapped(crystal)]), tested.outputs([crystal]), cause)


def _reordered(tested: ModelUnderTest, probe: str) -> None:
    cause = (
        "the result depends on the order of the atoms. Look for neighbours dropped past a fixed "
        "number, for padding that is summed into one atom, and for a cache that all copies share."
    )
    for frame in (tested.probes.molecule(), tested.probes.crowded()):
        with probing(tested.report, probe):
            order = np.roll(np.arange(len(frame.numbers))[::-1], 2)
            found, expected = tested.outputs([reordered(frame, order)]), tested.outputs([frame])
            tested.equal(probe, found, expected | {"forces": expected["forces"][order]}, cause)


def _batched(tested: ModelUnderTest, probe: str) -> None:
    several = batches(tested)
    kinds = ("batch of molecules", "slab", "skewed cell", "close pair", "lone atom")
    several.append([tested.sound[kind][0] for kind in kinds if kind in tested.sound])
    each = dict.fromkeys(frame for frames in several for frame in frames)
    alone = {frame: tested.outputs([frame]) for frame in each}
    for frames in filter(None, several):
        found = tested.outputs(frames)
        expected = {name: torch.cat([alone[frame][name] for frame in frames]) for name in found}
        cause = (
            f"a structure gives another result in a batch of {len(frames)} than alone. Look "
            "for a sum, mean, cell, periodicity or list of elements that is shared by the batch, "
            "and for a guessed axis."
        )
        if not tested.equal(probe, found, expected, cause):
            return


def _same_forces(
    tested: ModelUnderTest, probe: str, small: Frame, other: Frame, cause: str
) -> None:
    """Not the energy, which may have a term in the cell alone."""
    forces = tested.outputs([small])["forces"].repeat(len(other.numbers) // len(small.numbers), 1)
    found = {"forces": tested.outputs([other])["forces"]}
    tested.equal(probe, found, {"forces": forces}, cause + _IF_NOT_LOCAL, tolerances.SAME_CRYSTAL)


def _other_cell(tested: ModelUnderTest, probe: str) -> None:
    small = tested.probes.short_cell()
    doubled = supercell(small, (2, 2, 1))
    sheared = replace(doubled, cell=np.array([[0, 1, 0], [1, 0, 0], [2, -1, 1]]) @ doubled.cell)
    cause = (
        "a sheared supercell has other forces than its short cell. Look for an atom's own images "
        "or a pair's further images being left out, and for a volume that keeps its sign."
    )
    _same_forces(tested, probe, small, sheared, cause)


def _slab(tested: ModelUnderTest, probe: str) -> None:
    if probe in tested.sound:
        (slab,) = tested.sound[probe]
        stretch = np.where(slab.pbc, 1, 8)[:, None]
        spaced = replace(slab, cell=slab.cell * stretch, pbc=np.full(3, True))
        cause = "a slab has other forces than the same slab between vacuum: `pbc` is not heeded."
        _same_forces(tested, probe, spaced, slab, cause)


def _large(tested: ModelUnderTest, probe: str) -> None:
    cause = (
        "a large supercell has other forces than its cell. Look for a fixed most of atoms or "
        "pairs, a narrow integer type, and a path or last chunk that only large inputs reach."
    )
    _same_forces(tested, probe, tested.probes.sparse(), tested.probes.large(), cause)


def _note_placements(tested: ModelUnderTest) -> None:
    """No verdict, since a sound model may feel a field, learn its symmetry or need a cell."""
    frame = tested.probes.molecule()
    expected, same = tested.outputs([frame]), np.eye(3)
    turn = torch.tensor(np.cross(same, PAIR_AXIS)).matrix_exp().numpy()
    for what, other, rotation in (
        ("moved as a whole", replace(frame, positions=frame.positions + PAIR_AXIS), same),
        ("rotated", replace(frame, positions=frame.positions @ turn), turn),
        ("given no cell", replace(frame, cell=np.zeros((3, 3))), same),
    ):
        with suppress(Raised, Unsupported):
            forces = tested.outputs([other])["forces"].double() @ torch.tensor(rotation).T
            error = relative_errors({"forces": forces}, expected, tested.precision)["forces"]
            if outcome_of(error, tolerances.FLOAT32_CAP) is Outcome.WRONG:
                tested.report.notes.append(
                    f"A molecule's forces change by {error:.0e} of the largest when it is {what}."
                )


def _summed(tested: ModelUnderTest, probe: str) -> None:
    """Without float64, what a sum loses shows as its dependence on the order of the terms."""
    frames = tested.sound[probe]
    expected = tested.expected(batch := tested.batch(frames), tested.dtype, full=False)
    for sign in (1, -1):
        orders = [np.argsort(sign * frame.numbers, kind="stable") for frame in frames]
        found = tested.outputs(list(map(reordered, frames, orders)))
        record_sum(tested.report, probe, found, expected, batch)
