"""Which padding a batch gets before its CUDA graph is looked for."""

import logging
from collections.abc import Callable
from itertools import chain

import torch

from forcebench.core.batch import TENSOR_FIELDS, Batch
from forcebench.core.declared import declared_cutoff
from forcebench.core.derivatives import Outputs
from forcebench.core.padding import Buckets, Padding
from forcebench.errors import InputError, Unsupported
from forcebench.verify.driver import verify
from forcebench.verify.probes import Trial
from forcebench.verify.verdict import Outcome, Verdict

_log = logging.getLogger("forcebench")


class Bucketed:
    """The first shapes get no padding, as they may be the only ones."""

    def __init__(self) -> None:
        self._buckets = Buckets()
        self._first: list[torch.Size] | None = None
        self._harmless: dict[bool, bool] = {}  # by whether the model is training

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Bucketed, ()

    def padding(
        self, model: torch.nn.Module, batch: Batch, evaluate: Callable[[Batch], Outputs]
    ) -> Padding | None:
        """`evaluate` shows, once, that the padding changes no output of this model."""
        fixed = [getattr(batch, x) for x in TENSOR_FIELDS if x not in ("positions", "cell")]
        fixed += chain.from_iterable(each.values() for each in batch._topologies.values())
        shapes = [x.shape for x in fixed]
        self._first = self._first or shapes
        if shapes == self._first or not self._harmless.get(model.training, True):
            return None
        cutoff = declared_cutoff(model) or batch.cutoff or 1.0
        padding = Padding(batch, self._buckets.holding(batch), cutoff)
        if model.training not in self._harmless:
            verdict = _verdict(batch, padding, evaluate)
            if verdict.outcome is Outcome.CANNOT_TELL:
                return None
            if verdict.reason:
                _log.warning("each size gets a CUDA graph, as padding changes %s", verdict.reason)
            self._harmless[model.training] = verdict.ok
        return padding if self._harmless[model.training] else None


def _verdict(batch: Batch, padding: Padding, evaluate: Callable[[Batch], Outputs]) -> Verdict:
    """A model fails it if its structures see each other, as through a batch norm."""
    like = batch.positions

    def rattled(trial: Trial) -> Batch:
        return batch.moved(trial.rattled(like).requires_grad_(like.requires_grad))

    # TF32 rounds anew wherever cuBLAS sums a padded product in another order.
    rounded = like.is_cuda and torch.backends.cuda.matmul.fp32_precision == "tf32"
    try:
        return verify(
            "padded",
            lambda _, trial: padding.cut(evaluate(padding.at(rattled(trial)))),
            lambda _, trial: evaluate(rattled(trial)),
            [batch],
            like.dtype,
            needed=["forces"],
            in_float64=False,
            known_error=float(rounded),
        )
    except (InputError, Unsupported) as error:
        return Verdict(reason=f"what it accepts: {error}")
