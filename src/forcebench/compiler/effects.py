"""What a call does besides giving its results. A graph would do it once, or never."""

import logging
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from forcebench._torch.dispatch import tree_leaves
from forcebench.compiler.inputs import Inputs, random_state_kept
from forcebench.compiler.proof import small_part
from forcebench.compiler.reads import Reads
from forcebench.core.batch import Batch
from forcebench.errors import Unsupported

_log = logging.getLogger("forcebench")


def settled(model: nn.Module, batch: Batch, kernels: bool) -> Inputs | None:
    """None if the model has yet to set itself up, in a call of its own.

    Raises `Unsupported` for what no graph can do.
    """
    if any(map(nn.parameter.is_lazy, chain(model.parameters(), model.buffers()))):
        return None
    scratch, set_up = _written(small_part(Inputs.gather(model, batch, kernels), batch))
    if set_up:
        return None
    if scratch:
        _log.warning("a compiled call does not update these attributes: %s", ", ".join(scratch))
    return Inputs.under(Reads(model, scratch), batch, kernels)


class _Arguments(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.seen: set[int] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.seen.update(map(id, tree_leaves((args, kwargs))))
        return func(*args, **(kwargs or {}))


def _written(inputs: Inputs) -> tuple[list[str], list[str]]:
    """The tensors that each call sets before it reads them, and what only a first call sets."""
    tensors = [x.detach().clone().requires_grad_(x.requires_grad) for x in inputs.tensors]
    twin, batch = inputs.twin(tensors), inputs.batch(tensors)
    buffers = {name for name, _ in inputs.model.named_buffers(remove_duplicate=False)}

    @torch.enable_grad()
    def call() -> None:
        moved = batch.moved(batch.positions.detach().requires_grad_(), batch.cell.clone())
        result = inputs.run(twin, tensors, moved)
        _refuse_gradients_past_the_twin(
            inputs, result if isinstance(result, Tensor) else result["energy"]
        )

    def changes(earlier: Reads, later: Reads) -> list[str]:
        return [path for path in earlier.changes(later) if path not in buffers]

    with random_state_kept(inputs.device):
        before = Reads(twin)
        call()
        if not (first := changes(before, once := Reads(twin))):
            return [], []
        outside = Reads(inputs.model)
        with _Arguments() as arguments:
            call()
    scratch = changes(once, Reads(twin))
    kept = [
        path
        for path in scratch
        if not isinstance(once.values.get(path), Tensor) or id(once.values[path]) in arguments.seen
    ]
    if lost := [*outside.changes(Reads(inputs.model)), *kept]:
        raise Unsupported(
            f"each call of the model or of a hook changes {lost[0].replace('.cell_contents', '')}, "
            'which a graph cannot repeat: keep state in a buffer, or use strategy="custom_op" or '
            '"eager"'
        )
    return scratch, [path for path in first if path not in scratch]


def _refuse_gradients_past_the_twin(inputs: Inputs, energy: Tensor) -> None:
    """The graph of `energy` must end in the stand-ins, and in none of the model's own tensors."""
    own = dict(zip(map(id, inputs.owned), inputs.reads.tensor_paths, strict=True))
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
