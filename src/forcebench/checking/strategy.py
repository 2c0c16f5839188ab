"""The model under a strategy, in its dtype, on inputs of every kind and size."""

import gc

import torch
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef

from forcebench._torch.tracing import dynamo_graphs
from forcebench.checking.derivatives import GIVEN
from forcebench.checking.equivalence import BATCH_SIZES, LARGE_CELL, batches
from forcebench.checking.evaluation import Raised, computing, outputs_of
from forcebench.checking.history import check_history
from forcebench.checking.judging import (
    MOST_GRAPHS_FOR_SIZES,
    probing,
    recompiles,
    record_sum,
    warn_of_sum,
)
from forcebench.checking.report import Finding
from forcebench.checking.session import Session
from forcebench.core.batch import TENSOR_FIELDS, Batch
from forcebench.verify.comparison import FORCE_LOSS


def check_strategy(session: Session) -> None:
    subject, report = session.subject, session.report
    # The first call is outside any probe: a strategy that cannot serve is no verdict.
    try:
        outputs_of(session.fast, session.batch())
    except Raised as raised:
        with probing(report, next(iter(subject.sound))):
            raise raised
        return
    check_history(session)
    checks = {} if subject.is_calculator else {"batches of other sizes": _batched}
    if subject.takes_batches:
        checks |= {"non-contiguous input": _strided, "graphs kept alive": _leaks}
    checks |= dict.fromkeys(subject.sound, _same_structures)
    is_another = report.strategy != "eager" or session.dtype != subject.dtype
    if is_another and any(one.probe == LARGE_CELL and one.ok for one in report.findings):
        checks[LARGE_CELL] = _large
    for probe, check in checks.items():
        with probing(report, probe):
            check(session, probe)


def _same_structures(session: Session, probe: str) -> None:
    subject, frames = session.subject, session.subject.sound[probe]
    found = session.training(probe, session.batch(frames), session.differs)
    if probe == GIVEN and session.dtype == torch.float32 != subject.precision:
        batch = session.batch(frames)
        expected = subject.expected(batch, torch.float64, full=False)
        record_sum(session.report, probe, found, expected, batch)


def _large(session: Session, probe: str) -> None:
    subject, batch = session.subject, session.batch([session.subject.probes.large()])
    found = session.forces(probe, batch, session.differs)
    if session.dtype == torch.float32 != subject.precision:
        expected = subject.expected(batch, torch.float64, full=False)
        warn_of_sum(session.report, found, expected, batch)


def _strided(session: Session, probe: str) -> None:
    batch = session.batch()
    fields = {name: _with_gaps(getattr(batch, name)) for name in TENSOR_FIELDS}
    cause = "the model reads its inputs as if they were contiguous."
    strided = Batch(**fields, cutoff=batch.cutoff)
    session.training(probe, strided, cause)
    session.forces(probe, strided, cause)


def _batched(session: Session, probe: str) -> None:
    subject, graphs = session.subject, 0
    sizes = BATCH_SIZES[: MOST_GRAPHS_FOR_SIZES + 1] if subject.is_heavy else BATCH_SIZES
    for frames in batches(subject, sizes):
        before = _graphs(session)
        found = subject.derivatives(lambda: session.fast, session.batch(frames))
        graphs += _graphs(session) - before
        session.judge(probe, found, session.batch(frames), session.differs, None)
        if graphs > MOST_GRAPHS_FOR_SIZES:
            session.report.findings.append(recompiles(probe, graphs))
            return


def _graphs(session: Session) -> int:
    return max(session.fast.compilations, dynamo_graphs())


def _leaks(session: Session, probe: str) -> None:
    """Only a graph can hold on to the leaf behind the positions. The last may be kept."""
    leaves = [_leaf_of_a_step(session.fast, session.batch()) for _ in range(4)]
    if sum(not leaf.expired() for leaf in leaves) > 2:
        gc.collect()
    if (alive := sum(not leaf.expired() for leaf in leaves)) > 2:
        why = "every call's graph stays alive. The model stores a tensor without detach()."
        session.report.findings.append(Finding("memory", probe, alive, 2, why))


def _leaf_of_a_step(fast: nn.Module, batch: Batch) -> StorageWeakRef:
    leaf = batch.positions.clone().requires_grad_()
    forces = outputs_of(fast, batch.moved(leaf + 0.0))["forces"]
    if forces.requires_grad:
        with computing(FORCE_LOSS):
            forces.square().sum().backward()
    return StorageWeakRef(leaf.untyped_storage())


def _with_gaps(tensor: Tensor) -> Tensor:
    """The same values, with the axes reversed in memory and every other place unused."""
    axes = list(range(tensor.ndim))[::-1]
    return torch.stack([tensor.permute(axes)] * 2, -1)[..., 0].permute(axes)
