"""Which padding a batch gets before its CUDA graph is looked for."""

import logging
from collections.abc import Callable
from itertools import chain

import torch
from torch import Tensor

from forcebench._torch.deferring import version_of
from forcebench.core.batch import TENSOR_FIELDS, Batch
from forcebench.core.declared import declared_cutoff
from forcebench.core.derivatives import Outputs
from forcebench.core.padding import Buckets, Padding
from forcebench.errors import InputError, Unsupported
from forcebench.verify.comparison import relative_errors
from forcebench.verify.tolerances import tolerance
from forcebench.verify.verdict import Outcome, Verdict, doubt_about

_RATTLE = 0.02  # Å; the forces on a symmetric structure are only rounding

_log = logging.getLogger("forcebench")


class Bucketed:
    """The first shapes get no padding, as they may be the only ones."""

    def __init__(self) -> None:
        self._buckets = Buckets()
        self._first: list[torch.Size] | None = None
        self._last: tuple[list[Tensor], list[int], Padding] | None = None
        self._harmless: dict[bool, bool] = {}  # by whether the model is training

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Bucketed, ()

    def padding(
        self, model: torch.nn.Module, batch: Batch, evaluate: Callable[[Batch], Outputs]
    ) -> Padding | None:
        """`evaluate` shows, once, that the padding changes no output of this model."""
        fixed = [getattr(batch, x) for x in TENSOR_FIELDS if x not in ("positions", "cell")]
        fixed += chain.from_iterable(each.values() for each in batch._topologies.values())
        shapes, versions = [x.shape for x in fixed], list(map(version_of, fixed))
        self._first = self._first or shapes
        if shapes == self._first or not self._harmless.get(model.training, True):
            return None
        last = self._last
        if last and list(map(id, last[0])) == list(map(id, fixed)) and last[1] == versions:
            padding = last[2]
        else:
            cutoff = declared_cutoff(model) or batch.cutoff or 1.0
            padding = Padding(batch, self._buckets.holding(batch), cutoff)
            self._last = fixed, versions, padding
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
    noise = torch.randn(like.shape, generator=torch.Generator().manual_seed(0), device="cpu")
    batch = batch.moved(like + _RATTLE * noise.to(like))
    expected = {name: x.detach().cpu().double() for name, x in evaluate(batch).items()}
    if doubt := doubt_about(expected, ["forces"]):
        return Verdict(doubt=doubt)
    precision = like.dtype if like.dtype == torch.float64 else torch.float32
    try:
        found = padding.cut(evaluate(padding.at(batch)))
    except (InputError, Unsupported) as error:
        return Verdict(reason=f"what it accepts: {error}")
    errors = relative_errors(found, expected, precision)
    # TF32 rounds anew wherever cuBLAS sums a padded product in another order.
    rounded = like.is_cuda and torch.backends.cuda.matmul.fp32_precision == "tf32"
    verdict = Verdict(tolerances={x: tolerance(x, like.dtype, float(rounded)) for x in errors})
    verdict.add("padded", errors)
    return verdict
