"""Lines of a model that can spoil a derivative, found by watching it run."""

import inspect
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from forcebench._torch.dispatch import tree_leaves
from forcebench.core.lines import own_line
from forcebench.verify.rounding import can_explain

_CUTS = {
    Tensor.detach: "detach()",
    torch.detach: "detach()",
    inspect.getattr_static(Tensor, "data").__get__: ".data",
    Tensor.item: "item()",
    Tensor.tolist: "tolist()",
    Tensor.__float__: "float()",
    torch.tensor: "torch.tensor()",
}
_MOST_NAMED = 4


def described(error: BaseException) -> str:
    line = own_line(traceback.extract_tb(error.__traceback__))
    message = " ".join(str(error).strip().partition("\n\n")[0].split())[:300].rstrip(".")
    return f"{type(error).__name__}{f' at {line}' if line else ''}: {message}."


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


class Suspects(TorchFunctionMode):
    """Watches a model. `cuts` leave autograd, and `roundings` go below `precision`."""

    def __init__(self, run: Callable[[], object], precision: torch.dtype) -> None:
        super().__init__()
        self._precision = self.lowest = precision
        self._cuts: dict[str, str] = {}
        self._roundings: dict[str, str] = {}
        with suppress(Exception), self:  # what it saw before an error still counts
            run()

    @property
    def cuts(self) -> str:
        return _listed(" Autograd does not see through", self._cuts)

    @property
    def roundings(self) -> str:
        return _listed(" It rounds to", self._roundings)

    def blame(self, cause: str, error: float) -> str:
        """`cause`, unless a rounding that was seen is enough to explain the error."""
        if self._roundings and can_explain(self.lowest, error):
            cause = f"low precision: the model is not good to {name_of(self._precision)}."
        return cause + self.roundings

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        real = isinstance(result, Tensor) and result.is_floating_point()
        if any(tensor.requires_grad for tensor in tensors):
            if func in _CUTS:
                _note(self._cuts, _CUTS[func])
            elif real and not torch.is_grad_enabled():
                _note(self._cuts, "no_grad or a custom function")
        if real and result.dtype.itemsize < self._precision.itemsize:
            wider = (t.is_floating_point() and t.itemsize > result.itemsize for t in tensors)
            if any(wider):
                _note(self._roundings, name_of(result.dtype))
                self.lowest = min(self.lowest, result.dtype, key=lambda dtype: dtype.itemsize)
        return result


def first_nan(run: Callable[[], object]) -> str:
    """A sentence that names the operation whose backward pass first gives NaN, if one does."""
    with suppress(Exception), _NanWatcher() as watcher:
        run()
    return f" The first NaN is from {watcher.spoilt[0]}." if watcher.spoilt else ""


class _NanWatcher(TorchFunctionMode):
    """Notes the backward nodes that return NaN. torch's anomaly mode is on for every thread."""

    def __init__(self) -> None:
        super().__init__()
        self.spoilt: list[str] = []
        self._watched: set[Any] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.autograd.grad, torch.autograd.backward, Tensor.backward):
            nodes = [x.grad_fn for x in tree_leaves(args[0])]
            while nodes:
                if (node := nodes.pop()) is not None and node not in self._watched:
                    self._watch(node)
                    nodes += [following for following, _ in node.next_functions]
        return func(*args, **(kwargs or {}))

    def _watch(self, node: Any) -> None:
        name, spoilt = node.name(), self.spoilt

        def note(gradients: tuple[Tensor | None, ...], _: Any) -> None:
            if any(x is not None and x.isnan().any() for x in gradients):
                spoilt.append(name)

        self._watched.add(node)
        node.register_hook(note)


def _note(places: dict[str, str], what: str) -> None:
    if line := own_line(traceback.extract_stack()[:-2]):
        places.setdefault(line, what)


def _listed(opening: str, places: dict[str, str]) -> str:
    named = [f"{what} at {line}" for line, what in places.items()][:_MOST_NAMED]
    return f"{opening} {'; '.join(named)}." if named else ""
