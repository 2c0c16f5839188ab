"""Energy and forces do not jump where a neighbour enters, leaves or changes its rank."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from forcebench.checking.judging import UNRESOLVED, probing
from forcebench.checking.model_under_test import ModelUnderTest
from forcebench.checking.report import Finding
from forcebench.checking.structures import PAIR_AXIS
from forcebench.core.frames import Frame
from forcebench.errors import Unsupported
from forcebench.verify.jumps import Jump, jumps_at_zero, search_for_jump


def check_continuity(tested: ModelUnderTest) -> None:
    for probe, check in (
        ("pair crossing the cutoff", _cutoff),
        ("neighbours changing rank", _ranks),
        ("pair drawn apart", _drawn_apart),
    ):
        with probing(tested.report, probe):
            check(tested, probe)


def _require(tested: ModelUnderTest, kind: str) -> None:
    if kind not in tested.sound:
        raise Unsupported(f"the model gave no result for a {kind}")


def _record(tested: ModelUnderTest, probe: str, quantity: str, jump: Jump, cause: str) -> None:
    if not jump.resolved:
        cause = UNRESOLVED
    elif jump.error <= jump.limit:
        cause = ""
    else:
        cause = tested.suspects().blame(cause, jump.error)
    finding = Finding(quantity, probe, jump.error, jump.limit, cause, decided=jump.resolved)
    tested.report.findings.append(finding)


def _across(tested: ModelUnderTest, probe: str, at: Callable[[float], Frame], cause: str) -> None:
    force, precision = tested.typical["forces"], tested.precision
    jumps = jumps_at_zero(lambda offset: tested.outputs([at(offset)]), force, precision)
    for quantity, jump in jumps.items():
        _record(tested, probe, quantity, jump, cause)


def _cutoff(tested: ModelUnderTest, probe: str) -> None:
    _require(tested, "batch of molecules")
    if not tested.knows_cutoff:
        raise Unsupported("the calculator has no `cutoff` attribute")
    cause = (
        "it jumps as a pair crosses the cutoff. Every term of a pair needs an envelope whose "
        "value and slope are zero there, biases and neighbour counts included."
    )
    _across(tested, probe, tested.probes.at_cutoff, cause)


def _ranks(tested: ModelUnderTest, probe: str) -> None:
    """Opposite nudges put every two neighbours that are equally far in opposite orders."""
    _require(tested, "skewed cell")
    cause = (
        "it jumps as two neighbours trade places in the order of distance. Look for a cap that "
        "keeps only the nearest few, and for a frame, sort or maximum over neighbours."
    )
    for frame in tested.probes.tied():
        nudge = np.random.default_rng(0).normal(size=frame.positions.shape)

        def at(offset: float, frame: Frame = frame, nudge: np.ndarray = nudge) -> Frame:
            return replace(frame, positions=frame.positions + offset * nudge)

        _across(tested, probe, at, cause)


def _drawn_apart(tested: ModelUnderTest, probe: str) -> None:
    """The search takes the forces on trust, and one copy for all its batches."""
    _require(tested, "batch of molecules")
    if {"energy", "forces"} & set(tested.report.wrong):
        return
    probes, fast = tested.probes, tested.new()

    def along(distances: Tensor) -> tuple[Tensor, Tensor]:
        frames = [probes.at_cutoff(each - probes.cutoff) for each in distances.tolist()]
        outputs = tested.outputs(frames, fast)
        on_far_dimer = outputs["forces"].double().reshape(len(frames), 4, 3)[:, 1::2].sum(1)
        return outputs["energy"], -on_far_dimer @ torch.tensor(PAIR_AXIS)

    # A model that finds its own neighbours may see further than it says.
    span = 0.5 * probes.bond, probes.cutoff * (1.01 if tested.takes_batches else 1.6)
    jump = search_for_jump(along, span, tested.typical["forces"], tested.precision)
    if jump is None:
        raise Unsupported("the energy has too many kinks to rule out a jump between them")
    cause = (
        f"it jumps as two dimers are drawn apart, at a gap of {jump.place:.3f} Å. Look for a "
        "second cutoff without an envelope, a count of neighbours, and formulas that do not meet."
    )
    _record(tested, probe, "energy", jump, cause)
