"""Energy and forces do not jump where a neighbour enters, leaves or changes its rank."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from forcebench.checking.judging import UNRESOLVED, probing
from forcebench.checking.report import Finding
from forcebench.checking.structures import PAIR_AXIS
from forcebench.checking.subject import Subject
from forcebench.core.frames import Frame
from forcebench.errors import Unsupported
from forcebench.verify.jumps import Jump, jumps_at_zero, search_for_jump


def check_continuity(subject: Subject) -> None:
    for probe, check in (
        ("pair crossing the cutoff", _cutoff),
        ("neighbours changing rank", _ranks),
        ("pair drawn apart", _drawn_apart),
    ):
        with probing(subject.report, probe):
            check(subject, probe)


def _require(subject: Subject, kind: str) -> None:
    if kind not in subject.sound:
        raise Unsupported(f"the model gave no result for a {kind}")


def _record(subject: Subject, probe: str, quantity: str, jump: Jump, cause: str) -> None:
    if not jump.resolved:
        cause = UNRESOLVED
    elif jump.error <= jump.limit:
        cause = ""
    else:
        cause = subject.suspects().blame(cause, jump.error)
    finding = Finding(quantity, probe, jump.error, jump.limit, cause, decided=jump.resolved)
    subject.report.findings.append(finding)


def _across(subject: Subject, probe: str, at: Callable[[float], Frame], cause: str) -> None:
    force, precision = subject.typical["forces"], subject.precision
    jumps = jumps_at_zero(lambda offset: subject.outputs([at(offset)]), force, precision)
    for quantity, jump in jumps.items():
        _record(subject, probe, quantity, jump, cause)


def _cutoff(subject: Subject, probe: str) -> None:
    _require(subject, "batch of molecules")
    if not subject.knows_cutoff:
        raise Unsupported("the calculator has no `cutoff` attribute")
    cause = (
        "it jumps as a pair crosses the cutoff. Every term of a pair needs an envelope whose "
        "value and slope are zero there, biases and neighbour counts included."
    )
    _across(subject, probe, subject.probes.at_cutoff, cause)


def _ranks(subject: Subject, probe: str) -> None:
    """Opposite nudges put every two neighbours that are equally far in opposite orders."""
    _require(subject, "skewed cell")
    cause = (
        "it jumps as two neighbours trade places in the order of distance. Look for a cap that "
        "keeps only the nearest few, and for a frame, sort or maximum over neighbours."
    )
    for frame in subject.probes.tied():
        nudge = np.random.default_rng(0).normal(size=frame.positions.shape)

        def at(offset: float, frame: Frame = frame, nudge: np.ndarray = nudge) -> Frame:
            return replace(frame, positions=frame.positions + offset * nudge)

        _across(subject, probe, at, cause)


def _drawn_apart(subject: Subject, probe: str) -> None:
    """The search takes the forces on trust, and one copy for all its batches."""
    _require(subject, "batch of molecules")
    if {"energy", "forces"} & set(subject.report.wrong):
        return
    probes, fast = subject.probes, subject.new()

    def along(distances: Tensor) -> tuple[Tensor, Tensor]:
        frames = [probes.at_cutoff(each - probes.cutoff) for each in distances.tolist()]
        outputs = subject.outputs(frames, fast)
        on_far_dimer = outputs["forces"].double().reshape(len(frames), 4, 3)[:, 1::2].sum(1)
        return outputs["energy"], -on_far_dimer @ torch.tensor(PAIR_AXIS)

    # A model that finds its own neighbours may see further than it says.
    span = 0.5 * probes.bond, probes.cutoff * (1.01 if subject.takes_batches else 1.6)
    jump = search_for_jump(along, span, subject.typical["forces"], subject.precision)
    if jump is None:
        raise Unsupported("the energy has too many kinks to rule out a jump between them")
    cause = (
        f"it jumps as two dimers are drawn apart, at a gap of {jump.place:.3f} Å. Look for a "
        "second cutoff without an envelope, a count of neighbours, and formulas that do not meet."
    )
    _record(subject, probe, "energy", jump, cause)
