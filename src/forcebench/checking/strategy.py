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
from forcebench.checking.strategy_under_test import StrategyUnderTest
from forcebench.core.batch import TENSOR_FIELDS, Batch
from forcebench.verify.comparison import FORCE_LOSS


def check_strategy(prepared: StrategyUnderTest) -> None:
    tested, report = prepared.tested, prepared.report
    # The first call is outside any probe: a strategy that cannot serve is no verdict.
    try:
        outputs_of(prepared.fast, prepared.batch())
    except Raised as raised:
        with probing(report, next(iter(tested.sound))):
            raise raised
        return
    check_history(prepared)
    checks = {} if tested.is_calculator else {"batches of other sizes": _batched}
    if tested.takes_batches:
        checks |= {"non-contiguous input": _strided, "graphs kept alive": _leaks}
    checks |= dict.fromkeys(tested.sound, _same_structures)
    is_another = report.strategy != "eager" or prepared.dtype != tested.dtype
    if is_another and any(one.probe == LARGE_CELL and one.ok for one in report.findings):
        checks[LARGE_CELL] = _large
    for probe, check in checks.items():
        with probing(report, probe):
            check(prepared, probe)


def _same_structures(prepared: StrategyUnderTest, probe: str) -> None:
    tested, frames = prepared.tested, prepared.tested.sound[probe]
    found = prepared.training(probe, prepared.batch(frames), prepared.differs)
    if probe == GIVEN and prepared.dtype == torch.float32 != tested.precision:
        batch = prepared.batch(frames)
        expected = tested.expected(batch, torch.float64, full=False)
        record_sum(prepared.report, probe, found, expected, batch)


def _large(prepared: StrategyUnderTest, probe: str) -> None:
    tested, batch = prepared.tested, prepared.batch([prepared.tested.probes.large()])
    found = prepared.forces(probe, batch, prepared.differs)
    if prepared.dtype == torch.float32 != tested.precision:
        expected = tested.expected(batch, torch.float64, full=False)
        warn_of_sum(prepared.report, found, expected, batch)


def _strided(prepared: StrategyUnderTest, probe: str) -> None:
    batch = prepared.batch()
    cause = "the model reads its inputs as if they were contiguous."
    strided = Batch.of([_with_gaps(getattr(batch, x)) for x in TENSOR_FIELDS], batch.cutoff)
    prepared.training(probe, strided, cause)
    prepared.forces(probe, strided, cause)


def _batched(prepared: StrategyUnderTest, probe: str) -> None:
    tested, graphs = prepared.tested, 0
    sizes = BATCH_SIZES[: MOST_GRAPHS_FOR_SIZES + 1] if tested.is_heavy else BATCH_SIZES
    for frames in batches(tested, sizes):
        before = _graphs(prepared)
        found = tested.derivatives(lambda: prepared.fast, prepared.batch(frames))
        graphs += _graphs(prepared) - before
        prepared.judge(probe, found, prepared.batch(frames), prepared.differs, None)
        if graphs > MOST_GRAPHS_FOR_SIZES:
            prepared.report.findings.append(recompiles(probe, graphs))
            return


def _graphs(prepared: StrategyUnderTest) -> int:
    return max(prepared.fast.compilations, dynamo_graphs())


def _leaks(prepared: StrategyUnderTest, probe: str) -> None:
    """Only a graph can hold on to the leaf behind the positions. The last may be kept."""
    leaves = [_leaf_of_a_step(prepared.fast, prepared.batch()) for _ in range(4)]
    if sum(not leaf.expired() for leaf in leaves) > 2:
        gc.collect()
    if (alive := sum(not leaf.expired() for leaf in leaves)) > 2:
        why = "every call's graph stays alive. The model stores a tensor without detach()."
        prepared.report.findings.append(Finding("memory", probe, alive, 2, why))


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
