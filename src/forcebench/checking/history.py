"""A call does not depend on those before it. Each probe changes one thing between two calls."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import attrgetter

import numpy as np
import torch
from torch import Tensor, nn

from forcebench.checking.evaluation import Raised, called, copied, noise, outputs_of
from forcebench.checking.judging import probing
from forcebench.checking.strategy_under_test import REPEATED, StrategyUnderTest
from forcebench.checking.structures import reordered
from forcebench.core.batch import Batch
from forcebench.core.declared import trainable
from forcebench.errors import Unsupported
from forcebench.verify.verdict import doubt_about
from forcebench.verify.weights import Weights, assign, copy_of, random_direction, stepped, using

_NUDGE = 0.02  # Å for positions; relative for the cell and the weights
_STALE = "something computed from {} is kept between calls."


def check_history(prepared: StrategyUnderTest) -> None:
    tested = prepared.tested
    with probing(prepared.report, REPEATED):
        _repeated(prepared, REPEATED)
    for probe, what, before, after in _changes(prepared):
        with probing(prepared.report, probe):
            _after(prepared, probe, before, after, _STALE.format(what))
    checks: dict[str, Callable[..., None]] = {"a call before the backward pass": _interleaved}
    for kind in _state(prepared.model):
        checks[f"changed {kind}"] = partial(_with_other_values, kind=kind)
    if prepared.model.training:
        checks["training between evaluations"] = _between_evaluations
    if tested.takes_batches:
        checks["inputs changed in place"] = _changed_in_place
    for probe, check in checks.items():
        with probing(prepared.report, probe):
            check(prepared, probe)


def _repeated(prepared: StrategyUnderTest, probe: str) -> None:
    cause = (
        "a later call on an equal batch differs from the first call of a new copy. Look for "
        "a cache that is cut off from the cell, positions or weights of this call."
    )
    if prepared.report.strategy != "eager":
        cause = prepared.differs
    prepared.training(probe, prepared.batch(), cause)
    prepared.forces(probe, prepared.batch(), cause)


def _changes(prepared: StrategyUnderTest) -> Iterator[tuple[str, str, Batch, Batch]]:
    """A probe, what it changes, and the batches before and after. Most keep every shape."""
    tested, frame = prepared.tested, prepared.frames[0]
    batch, atoms = prepared.batch([frame]), len(frame.numbers)
    moved = batch.moved(batch.positions + _NUDGE * noise(batch.positions))
    yield "new positions in an equal cell", "the positions", batch, moved

    changes = {"the order of the elements": np.roll(frame.numbers, 1)}
    if others := [each for each in tested.probes.known_elements if each != frame.numbers[-1]]:
        changes["the elements"] = np.append(frame.numbers[:-1], others[0])
    else:
        prepared.report.skipped["other elements"] = "only one element is known to suit the model"
    for what, numbers in changes.items():
        if (numbers != frame.numbers).any():
            yield "other elements", what, batch, prepared.batch([replace(frame, numbers=numbers)])

    traded = replace(reordered(frame, np.roll(np.arange(atoms), 2)), numbers=frame.numbers)
    yield "another neighbour list", "the neighbour list", batch, prepared.batch([traded])
    if frame.pbc.any():
        sheared = frame.cell @ (np.eye(3) + np.eye(3, k=1) / 16)  # which keeps the volume
        for cell in (frame.cell * 15 / 16, sheared):
            yield "another cell", "the cell", batch, prepared.batch([replace(frame, cell=cell)])
        if "batch of molecules" in tested.sound:
            opened = prepared.batch([replace(frame, pbc=np.full(3, False))])
            yield "another periodicity", "`pbc`", batch, opened
    if atoms > 4 and not tested.is_calculator:
        before, after = (
            prepared.batch([reordered(frame, part) for part in np.split(np.arange(atoms), [size])])
            for size in (2, 3)
        )
        yield "another division of the atoms", "the structures' sizes", before, after


def _after(
    prepared: StrategyUnderTest, probe: str, before: Batch, after: Batch, cause: str
) -> None:
    tested = prepared.tested
    prepared.outputs(copied(before))
    prepared.forces(probe, copied(after), cause)
    if not (tested.is_heavy or tested.is_calculator):
        outputs_of(prepared.fast, copied(before))
        prepared.training(probe, copied(after), cause)


def _interleaved(prepared: StrategyUnderTest, probe: str) -> None:
    cause = (
        "a second call spoils the first one's outputs or gradients. Look for a buffer that is "
        "returned and used again, and for a backward pass that reads the module's attributes."
    )
    batch = prepared.batch()
    other = batch.moved(batch.positions + _NUDGE * noise(batch.positions))
    prepared.training(probe, batch, cause, between=lambda: outputs_of(prepared.fast, copied(other)))


def _state(model: nn.Module) -> dict[str, list[str]]:
    """The floating-point tensors of `state_dict` by kind, as a cache may watch only one kind."""
    saved, weights = model.state_dict(), trainable(model)
    kinds = {"frozen weights": model.named_parameters(), "buffers": model.named_buffers()}
    names = {"weights": list(weights)} | {
        kind: [
            name
            for name, x in named
            if name in saved and name not in weights and x.layout is torch.strided
            if x.is_floating_point() and x.numel() and x.isfinite().all()
        ]
        for kind, named in kinds.items()
    }
    return {kind: each for kind, each in names.items() if each}


def _updated(prepared: StrategyUnderTest, kind: str, seed: int) -> Weights:
    values = copy_of(prepared.model, _state(prepared.model)[kind])
    direction = random_direction(values, seed)
    if kind == "weights":
        return stepped(values, direction, _NUDGE)
    # Upwards, so that a variance stays positive. Not every constant can take another value.
    updated = stepped(values, {name: x.abs() for name, x in direction.items()}, _NUDGE)
    with suppress(Raised):
        expected = prepared.tested.expected(prepared.batch(), prepared.dtype, True, updated)
        if not doubt_about(expected, []):
            return updated
    raise Unsupported(f"the model gives no finite result with other {kind}")


def _energy_alone(prepared: StrategyUnderTest) -> Tensor | None:
    """The plain model under `no_grad`, where a cache seems safe. Not every model can do that."""
    with suppress(Exception), torch.no_grad():
        if isinstance(energy := called(prepared.model, prepared.batch()), Tensor):
            return energy
    return None


def _with_other_values(prepared: StrategyUnderTest, probe: str, kind: str) -> None:
    """As an optimiser writes them, and as an average does that leaves their versions alone."""
    model = prepared.model
    for seed, what in enumerate((kind, f"{kind} that were then set through `.data`"), 1):
        cause, updated = _STALE.format(what), _updated(prepared, kind, seed)
        with using(model, copy_of(model, list(updated))):
            outputs_of(prepared.fast, prepared.batch())
            prepared.outputs(prepared.batch())
            _energy_alone(prepared)
            if seed == 1:
                assign(model, updated)
            else:
                for name, value in updated.items():
                    attrgetter(name)(model).data.copy_(value)
            if (energy := _energy_alone(prepared)) is not None:
                prepared.judge(probe, {"energy": energy}, prepared.batch(), cause, updated)
            prepared.training(probe, prepared.batch(), cause, updated)
            prepared.forces(probe, prepared.batch(), cause, updated)


def _between_evaluations(prepared: StrategyUnderTest, probe: str) -> None:
    tested = prepared.tested
    for kind in _state(prepared.model):
        used, updated = tested.new().eval(), _updated(prepared, kind, 1)
        tested.outputs(prepared.frames, used)
        assign(used.train(), updated)
        found = tested.outputs(prepared.frames, used.eval())
        expected = tested.outputs(prepared.frames, tested.new(weights=updated).eval())
        tested.equal(probe, found, expected, _STALE.format(f"{kind} in eval mode"))


def _changed_in_place(prepared: StrategyUnderTest, probe: str) -> None:
    cause, batch = _STALE.format("a tensor, and known by its address,"), prepared.batch()
    prepared.forces(probe, batch, cause)
    with torch.no_grad():  # the model may have asked for these tensors' gradients
        batch.positions.add_(_NUDGE * noise(batch.positions))
    prepared.forces(probe, batch, cause)
    outputs_of(prepared.fast, batch)
    with torch.no_grad():
        batch.cell.mul_(1 + _NUDGE / 10)
    prepared.forces(probe, batch, cause)
    batch.numbers.copy_(batch.numbers.roll(1))
    prepared.training(probe, batch, cause)
