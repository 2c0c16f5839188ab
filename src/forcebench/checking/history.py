"""A call does not depend on those before it. Each probe changes one thing between two calls."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from forcebench.checking.evaluation import copied, noise, outputs_of
from forcebench.checking.judging import probing
from forcebench.checking.session import REPEATED, Session
from forcebench.checking.structures import reordered
from forcebench.core.batch import Batch
from forcebench.core.declared import trainable
from forcebench.verify.precision import default_dtype
from forcebench.verify.weights import Weights, assign, copy_of, random_direction, stepped, using

_NUDGE = 0.02  # Å for positions; relative for the cell and the weights
_STALE = "something computed from {} is kept between calls."


def check_history(session: Session) -> None:
    subject = session.subject
    with probing(session.report, REPEATED):
        _repeated(session, REPEATED)
    for probe, what, before, after in _changes(session):
        with probing(session.report, probe):
            _after(session, probe, before, after, _STALE.format(what))
    checks = {"a call before the backward pass": _interleaved}
    if trainable(session.model):
        checks["changed weights"] = _with_other_weights
        if session.model.training:
            checks["training between evaluations"] = _between_evaluations
    if subject.takes_batches:
        checks["inputs changed in place"] = _changed_in_place
    for probe, check in checks.items():
        with probing(session.report, probe):
            check(session, probe)


def _repeated(session: Session, probe: str) -> None:
    cause = (
        "a later call on an equal batch differs from the first call of a new copy. Look for "
        "a cache that is cut off from the cell, positions or weights of this call."
    )
    if session.report.strategy != "eager":
        cause = session.differs
    session.training(probe, session.batch(), cause)
    session.forces(probe, session.batch(), cause)


def _changes(session: Session) -> Iterator[tuple[str, str, Batch, Batch]]:
    """A probe, what it changes, and the batches before and after. Most keep every shape."""
    subject, frame = session.subject, session.frames[0]
    batch, atoms = session.batch([frame]), len(frame.numbers)
    moved = batch.moved(batch.positions + _NUDGE * noise(batch.positions))
    yield "new positions in an equal cell", "the positions", batch, moved

    changes = {"the order of the elements": np.roll(frame.numbers, 1)}
    if others := [each for each in subject.probes.known_elements if each != frame.numbers[-1]]:
        changes["the elements"] = np.append(frame.numbers[:-1], others[0])
    else:
        session.report.skipped["other elements"] = "only one element is known to suit the model"
    for what, numbers in changes.items():
        if (numbers != frame.numbers).any():
            yield "other elements", what, batch, session.batch([replace(frame, numbers=numbers)])

    traded = replace(reordered(frame, np.roll(np.arange(atoms), 2)), numbers=frame.numbers)
    yield "another neighbour list", "the neighbour list", batch, session.batch([traded])
    if frame.pbc.any():
        sheared = frame.cell @ (np.eye(3) + np.eye(3, k=1) / 16)  # which keeps the volume
        for cell in (frame.cell * 15 / 16, sheared):
            yield "another cell", "the cell", batch, session.batch([replace(frame, cell=cell)])
        if "batch of molecules" in subject.sound:
            opened = session.batch([replace(frame, pbc=np.full(3, False))])
            yield "another periodicity", "`pbc`", batch, opened
    if atoms > 4 and not subject.is_calculator:
        before, after = (
            session.batch([reordered(frame, part) for part in np.split(np.arange(atoms), [size])])
            for size in (2, 3)
        )
        yield "another division of the atoms", "the structures' sizes", before, after


def _after(session: Session, probe: str, before: Batch, after: Batch, cause: str) -> None:
    subject = session.subject
    session.outputs(copied(before))
    session.forces(probe, copied(after), cause)
    if not (subject.is_heavy or subject.is_calculator):
        outputs_of(session.fast, copied(before))
        session.training(probe, copied(after), cause)


def _interleaved(session: Session, probe: str) -> None:
    cause = (
        "a second call spoils the first one's outputs or gradients. Look for a buffer that is "
        "returned and used again, and for a backward pass that reads the module's attributes."
    )
    batch = session.batch()
    other = batch.moved(batch.positions + _NUDGE * noise(batch.positions))
    session.training(probe, batch, cause, between=lambda: outputs_of(session.fast, copied(other)))


def _updated(session: Session, seed: int) -> Weights:
    weights = copy_of(session.model, list(trainable(session.model)))
    return stepped(weights, random_direction(weights, seed), _NUDGE)


def _energy_alone(session: Session) -> Tensor | None:
    """The plain model under `no_grad`, where a cache seems safe. Not every model can do that."""
    with suppress(Exception), torch.no_grad():
        if isinstance(energy := session.model(session.batch()), Tensor):
            return energy
    return None


def _with_other_weights(session: Session, probe: str) -> None:
    """As an optimiser writes them, and as an average does that leaves their versions alone."""
    model = session.model
    for seed, what in enumerate(("weights", "weights that were then set through `.data`"), 1):
        cause, updated = _STALE.format(what), _updated(session, seed)
        with using(model, copy_of(model, list(updated))):
            outputs_of(session.fast, session.batch())
            session.outputs(session.batch())
            _energy_alone(session)
            if seed == 1:
                assign(model, updated)
            else:
                for name, value in updated.items():
                    model.get_parameter(name).data.copy_(value)
            if (energy := _energy_alone(session)) is not None:
                session.judge(probe, {"energy": energy}, session.batch(), cause, updated)
            session.training(probe, session.batch(), cause, updated)
            session.forces(probe, session.batch(), cause, updated)


def _between_evaluations(session: Session, probe: str) -> None:
    subject, updated = session.subject, _updated(session, 1)
    with default_dtype(subject.dtype):
        used = subject.new().eval()
        subject.outputs(session.frames, used)
        assign(used.train(), updated)
        found = subject.outputs(session.frames, used.eval())
        expected = subject.outputs(session.frames, subject.new(weights=updated).eval())
    subject.equal(probe, found, expected, _STALE.format("weights in eval mode"))


def _changed_in_place(session: Session, probe: str) -> None:
    cause, batch = _STALE.format("a tensor, and known by its address,"), session.batch()
    session.forces(probe, batch, cause)
    with torch.no_grad():  # the model may have asked for these tensors' gradients
        batch.positions.add_(_NUDGE * noise(batch.positions))
    session.forces(probe, batch, cause)
    outputs_of(session.fast, batch)
    with torch.no_grad():
        batch.cell.mul_(1 + _NUDGE / 10)
    session.forces(probe, batch, cause)
    batch.numbers.copy_(batch.numbers.roll(1))
    session.training(probe, batch, cause)
