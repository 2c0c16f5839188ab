"""One prepared copy of the model, used as a training loop would use it, against new copies."""

import gc
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef

from forcebench._torch.tracing import dynamo_graphs
from forcebench.checking.evaluation import Raised, computing, evaluate, noise, outputs_of
from forcebench.checking.judging import MOST_GRAPHS_FOR_SIZES, probing, recompiles, record
from forcebench.checking.model import ModelCheck
from forcebench.checking.report import Finding
from forcebench.core.batch import TENSOR_FIELDS, Batch
from forcebench.core.declared import trainable
from forcebench.preparing import prepare
from forcebench.verify.comparison import FORCE_LOSS, Quantities
from forcebench.verify.reference import against_float64, default_dtype
from forcebench.verify.weights import Weights, assign, copy_of, random_direction, stepped, using

_NUDGE = 0.02  # Å for positions; relative for the cell and the weights
_STALE = "something computed from {} is kept between calls."


class StrategyCheck:
    def __init__(self, reference: ModelCheck, strategy: str, dtype: torch.dtype) -> None:
        self.reference, self.report, self.dtype = reference, reference.report, dtype
        self.model = reference.copies.new(dtype)
        self.fast = prepare(self.model, strategy, stress=reference.stress)
        self.forces_only = prepare(self.model, strategy)
        self.frames = next(iter(reference.sound.values()))
        self._differs = (
            f"{strategy} in {self.report.dtype} differs from a new copy of the model in float64. "
            "Look for state that is kept between calls, for Python code that a trace freezes, "
            "and for sums that cancel or grow large."
        )

    def run(self) -> None:
        reference = self.reference
        with default_dtype(self.dtype):
            # The first call is outside any probe: a strategy that cannot serve is no verdict.
            try:
                outputs_of(self.fast, self._batch())
            except Raised as raised:
                with probing(self.report, next(iter(reference.sound))):
                    raise raised
                return
            for probe, check in (
                ("repeated calls", self._repeated),
                ("new positions in an equal cell", self._moved),
                ("changed weights", self._with_other_weights),
                ("inputs changed in place", self._changed_in_place),
                ("non-contiguous input", self._strided),
                ("batches of other sizes", self._batched),
                ("graphs kept alive", self._leaks),
            ):
                with probing(self.report, probe):
                    check(probe)
            for probe, frames in reference.sound.items():
                with probing(self.report, probe):
                    cause = self._unless_failing(self._differs)
                    self._compare(probe, reference.batch(frames, self.dtype), cause)

    def _batch(self) -> Batch:
        return self.reference.batch(self.frames, self.dtype)

    def _compare(
        self, probe: str, batch: Batch, cause: str, weights: Weights | None = None
    ) -> None:
        before = _copied(batch)
        with using(self.model, weights or {}):
            found = evaluate(lambda: self.fast, batch)
        self._judge(probe, found, before, cause, weights or {})
        changed = [
            name
            for name in TENSOR_FIELDS
            if not torch.equal(getattr(batch, name), getattr(before, name))
        ]
        if changed:
            why = f"the call changed batch.{changed[0]} in place."
            self.report.findings.append(Finding("inputs", probe, len(changed), 0.0, why))

    def _judge(
        self, probe: str, found: Quantities, batch: Batch, cause: str, weights: Weights
    ) -> None:
        def new(dtype: torch.dtype) -> nn.Module:
            fast = self.reference.new(dtype)
            assign(fast, weights)
            return fast

        def eager(dtype: torch.dtype) -> Quantities:
            inputs = _copied(batch).to(dtype)
            if "hvp" in found:
                return evaluate(lambda: new(dtype), inputs)
            with torch.no_grad():
                outputs = outputs_of(new(dtype), inputs)
            return {name: outputs[name] for name in found}

        errors, limits = against_float64(found, eager, self.dtype, self.reference.typical)
        record(self.report, probe, errors, limits.__getitem__, lambda _: cause)

    def _forces(self, probe: str, batch: Batch, cause: str) -> None:
        before = _copied(batch)
        with torch.no_grad():
            found = outputs_of(self.forces_only, batch)
        self._judge(probe, found, before, cause, {})

    def _repeated(self, probe: str) -> None:
        batch = self._batch()
        cause = (
            "a later call on an equal batch differs from the first call of a new copy. Look for "
            "a cache that is cut off from the cell, positions or weights of this call."
        )
        if self.report.strategy != "eager":
            cause = self._differs
        self._compare(probe, batch, cause)
        self._forces(probe, batch, cause)

    def _moved(self, probe: str) -> None:
        batch = self._batch()
        moved = batch.moved(batch.positions + _NUDGE * noise(batch.positions))
        self._compare(probe, moved, self._unless_failing(_STALE.format("the positions")))

    def _with_other_weights(self, probe: str) -> None:
        if weights := copy_of(self.model, list(trainable(self.model))):
            batch = self._batch()
            outputs_of(self.fast, batch)
            updated = stepped(weights, random_direction(weights, 1), _NUDGE)
            self._compare(probe, batch, self._unless_failing(_STALE.format("weights")), updated)

    def _changed_in_place(self, probe: str) -> None:
        cause = self._unless_failing(_STALE.format("a tensor, and known by its address,"))
        batch = self._batch()
        self._forces(probe, batch, cause)
        batch.positions.add_(_NUDGE * noise(batch.positions))
        self._forces(probe, batch, cause)
        outputs_of(self.fast, batch)
        batch.cell.mul_(1 + _NUDGE / 10)
        self._forces(probe, batch, cause)
        self._compare(probe, batch, cause)

    def _strided(self, probe: str) -> None:
        batch = self._batch()
        fields = {name: _with_gaps(getattr(batch, name)) for name in TENSOR_FIELDS}
        cause = self._unless_failing("the model reads its inputs as if they were contiguous.")
        strided = Batch(**fields, cutoff=batch.cutoff)
        self._compare(probe, strided, cause)
        self._forces(probe, strided, cause)

    def _batched(self, probe: str) -> None:
        graphs = 0
        for frames in self.reference.batches():
            batch, before = self.reference.batch(frames, self.dtype), self._graphs()
            found = evaluate(lambda: self.fast, _copied(batch))
            graphs += self._graphs() - before
            self._judge(probe, found, batch, self._unless_failing(self._differs), {})
            if graphs > MOST_GRAPHS_FOR_SIZES:
                self.report.findings.append(recompiles(probe, graphs))
                return

    def _graphs(self) -> int:
        return max(self.fast.compilations, dynamo_graphs())

    def _leaks(self, probe: str) -> None:
        """Only a graph can hold on to the leaf behind the positions. The last may be kept."""
        leaves = [_leaf_of_a_step(self.fast, self._batch()) for _ in range(4)]
        gc.collect()
        if (alive := sum(not leaf.expired() for leaf in leaves)) > 2:
            why = "every call's graph stays alive. The model stores a tensor without detach()."
            self.report.findings.append(Finding("memory", probe, alive, 2, why))

    def _unless_failing(self, cause: str) -> str:
        """A subject that is wrong without any provocation is wrong for that reason here too."""
        earlier = (one.cause for one in self.report.failures if one.probe == "repeated calls")
        return next(earlier, cause)


def _leaf_of_a_step(fast: nn.Module, batch: Batch) -> StorageWeakRef:
    leaf = batch.positions.clone().requires_grad_()
    forces = outputs_of(fast, batch.moved(leaf + 0.0))["forces"]
    if forces.requires_grad:
        with computing(FORCE_LOSS):
            forces.square().sum().backward()
    return StorageWeakRef(leaf.untyped_storage())


def _copied(batch: Batch) -> Batch:
    return replace(batch, **{name: getattr(batch, name).clone() for name in TENSOR_FIELDS})


def _with_gaps(tensor: Tensor) -> Tensor:
    """The same values, with the axes reversed in memory and every other place unused."""
    axes = list(range(tensor.ndim))[::-1]
    return torch.stack([tensor.permute(axes)] * 2, -1)[..., 0].permute(axes)
