"""What a call does besides giving its results. A graph would do it once, or never."""

import logging
from collections.abc import Callable
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from forcebench._torch.deferring import version_of
from forcebench._torch.dispatch import tree_leaves
from forcebench._torch.isolation import isolated
from forcebench.compiler.check import small_part
from forcebench.compiler.inputs import Inputs
from forcebench.core.batch import Batch
from forcebench.errors import Unsupported
from forcebench.guard import ModelGuard
from forcebench.verify.driver import verify

_BY_IDENTITY = (
    "the model acts otherwise on the view of its modules that is traced. Look for a hook that "
    "tells modules apart by identity, and for random numbers that are not torch's"
)

_log = logging.getLogger("forcebench")


def settled(model: nn.Module, batch: Batch, kernels: bool, set_up: set[str]) -> Inputs | None:
    """None if the model has yet to set itself up, in a call of its own.

    `set_up` gathers what such calls have written; what is written again belongs to each call.
    Raises `Unsupported` for what no graph can do.
    """
    if any(map(nn.parameter.is_lazy, chain(model.parameters(), model.buffers()))):
        return None
    scratch, once = _written(small_part(Inputs.gather(model, batch, kernels), batch))
    if not set_up.issuperset(once):
        set_up.update(once)
        return None
    if scratch or once:
        _log.warning("a compiled call does not update %s", ", ".join([*scratch, *once][:8]))
    return Inputs.under(ModelGuard(model, scratch), batch, kernels)


class _Arguments(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.seen: set[int] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__ != "__get__":  # such as its dtype
            self.seen.update(map(id, tree_leaves((args, kwargs))))
        return func(*args, **(kwargs or {}))


def _written(inputs: Inputs) -> tuple[list[str], list[str]]:
    """The tensors that each call sets before it reads them, and what only a first call sets."""
    tensors = [x.detach().clone().requires_grad_(x.requires_grad) for x in inputs.tensors]
    view, batch = inputs.view(tensors), inputs.batch(tensors)
    buffers = {name for name, _ in inputs.model.named_buffers(remove_duplicate=False)}

    @torch.enable_grad()
    def call(model: nn.Module) -> Tensor:
        moved = batch.moved(batch.positions.detach().clone().requires_grad_(), batch.cell.clone())
        with isolated():
            result = inputs.run(model, tensors, moved)
        return result if isinstance(result, Tensor) else result["energy"]

    def changes(earlier: ModelGuard, later: ModelGuard) -> list[str]:
        return [path for path in earlier.changes(later) if path not in buffers]

    before, versions = ModelGuard(view), list(map(version_of, tensors))
    try:
        energy = call(view)
    except LookupError:
        call(inputs.model)
        raise Unsupported(_BY_IDENTITY) from None
    _refuse_gradients_past_the_view(inputs, energy)
    once = ModelGuard(view)
    if not before.changes(once) and versions == list(map(version_of, tensors)):
        # Such a call writes nothing, so the model itself may make it.
        _require_the_same(energy.detach(), lambda: call(inputs.model).detach())
    if not (first := changes(before, once)):
        return [], []
    outside = ModelGuard(inputs.model)
    with _Arguments() as arguments:
        call(view)
    scratch = changes(once, ModelGuard(view))
    kept = [
        path
        for path in scratch
        if not isinstance(once.values.get(path), Tensor) or id(once.values[path]) in arguments.seen
    ]
    if lost := [*outside.changes(ModelGuard(inputs.model)), *kept]:
        raise Unsupported(
            f"each call of the model or of a hook changes {lost[0].replace('.cell_contents', '')}, "
            'which a graph cannot repeat: keep state in a buffer, or use strategy="custom_op" or '
            '"eager"'
        )
    return scratch, [path for path in first if path not in scratch]


def _require_the_same(found: Tensor, original: Callable[[], Tensor]) -> None:
    sides = (lambda *_: {"energy": found}), (lambda *_: {"energy": original()})
    if verify("view", *sides, [None], found.dtype, in_float64=False).reason:
        raise Unsupported(_BY_IDENTITY)


def _refuse_gradients_past_the_view(inputs: Inputs, energy: Tensor) -> None:
    """The graph of `energy` must end in the stand-ins, and in none of the model's own tensors."""
    own = dict(zip(map(id, inputs.owned), inputs.guard.tensor_paths, strict=True))
    nodes, seen = [energy.grad_fn], set()
    while nodes:
        if (node := nodes.pop()) is None or node in seen:
            continue
        seen.add(node)
        nodes += [following for following, _ in node.next_functions]
        if path := own.get(id(getattr(node, "variable", None))):
            raise Unsupported(
                f"the model hands {path} to a custom function past its own attributes, as a "
                "closure does, so a graph would lose its gradient: reach it through self"
            )
