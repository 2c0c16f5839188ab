"""A model with its modules replaced against the model itself, whatever its arguments are."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import is_dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from forcebench._torch.calls import plain_call
from forcebench._torch.modules import optimized_execution
from forcebench.accelerating.proof import with_moved_weights
from forcebench.core.derivatives import Outputs
from forcebench.integrations.common.adapter import noise
from forcebench.integrations.e3nn.replacement import Replacement
from forcebench.verify.comparison import FORCE_LOSS, WHOLE_LOSS, Quantities
from forcebench.verify.copies import Copies, Widened
from forcebench.verify.reference import against_float64
from forcebench.verify.verdict import Verdict, doubt_about

_PROBE_EDGES = 384  # enough for every kernel that a larger batch uses

Call = tuple[tuple[Any, ...], dict[str, Any]]


def probes(call: Call) -> Iterator[Call]:
    """Copies of the call: first with few of its edges, if those can be told, and then whole."""
    tensors: list[Tensor] = []
    whole = _mapped(call, lambda x: tensors.append(x) or x)  # type: ignore[func-returns-value]
    lists = (x for x in tensors if x.ndim == 2 and len(x) == 2 and not x.is_floating_point())
    edges = max((x.shape[1] for x in lists), default=0)

    def few(x: Tensor) -> Tensor:
        if x.shape == (2, edges):
            return x[:, :_PROBE_EDGES]
        return x[:_PROBE_EDGES] if x.shape[:1] == (edges,) else x

    if edges > _PROBE_EDGES:
        yield _mapped(call, few)
    yield whole


def prove(model: nn.Module, replacement: Replacement, call: Call) -> Verdict:
    """The model, its gradients, the arguments and the random generators stay as they were."""
    like = next(weight for weight in model.parameters() if weight.is_floating_point())
    devices, verdict = [like.device] if like.is_cuda else [], Verdict()
    with torch.enable_grad(), optimized_execution(False), torch.random.fork_rng(devices=devices):
        subject = Copies(model).as_given().to(like.device).train()
        names = with_moved_weights(subject)

        def results(copy: nn.Module, run: Callable[..., Any], wide: bool = False) -> Quantities:
            with torch.random.fork_rng(devices=devices):
                return _results(copy, names, run, call, wide)

        def theirs(dtype: torch.dtype) -> Quantities:
            wide = dtype != like.dtype
            copy = Copies(subject).new(dtype).to(like.device) if wide else subject
            with Widened() if wide else nullcontext():
                expected = results(copy, plain_call(copy), wide)
            if dtype == torch.float64:
                verdict.doubt = doubt_about(expected, [WHOLE_LOSS])
                if not any(key.startswith(WHOLE_LOSS) for key in expected):
                    verdict.doubt = "none of its results can be differentiated"
            return expected

        found = results(subject, partial(replacement, subject))
        errors, verdict.tolerances = against_float64(found, theirs, like.dtype)
        verdict.add("first call", errors)
    return verdict


def _results(
    model: nn.Module, names: list[str], run: Callable[..., Any], call: Call, wide: bool
) -> Quantities:
    """The outputs, and the gradients of a random loss on them."""
    variables: list[Tensor] = []

    def fresh(x: Tensor) -> Tensor:
        copy = x.detach().to(
            torch.float64 if wide and x.is_floating_point() else x.dtype, copy=True
        )
        variables.extend([copy.requires_grad_()] if x.requires_grad else [])
        return copy

    args, kwargs = _mapped(call, fresh)
    with _Differentiations() as inside:
        result = run(*args, **kwargs)
    outputs = {name.lstrip("."): x for name, x in _tensors("", result) if x.is_floating_point()}
    outputs = {name or "result": x for name, x in outputs.items()}
    losses = {WHOLE_LOSS: _random_loss(outputs)}
    # A model that returns only an energy is differentiated by its caller.
    if variables and not inside.seen and isinstance(loss := losses[WHOLE_LOSS], Tensor):
        slopes = torch.autograd.grad(loss, variables, create_graph=True, materialize_grads=True)
        forces = {f"gradient in input {place}": x for place, x in enumerate(slopes)}
        outputs, losses[FORCE_LOSS] = outputs | forces, _random_loss(forces)
    weights = [model.get_parameter(name) for name in names]
    for kind, loss in losses.items():
        if isinstance(loss, Tensor):
            gradients = torch.autograd.grad(
                loss, weights, retain_graph=True, materialize_grads=True
            )
            outputs |= {f"{kind}/{name}": x for name, x in zip(names, gradients, strict=True)}
    # Labels pass through some models, and NaN marks one that is missing, or a molecule's stress.
    return {
        key: x.detach().cpu().double().nan_to_num(*[None if "/" not in key else torch.nan])
        for key, x in outputs.items()
    }


def _random_loss(outputs: Outputs) -> Tensor | int:
    """Over the finite entries, and with no output so large that it hides the others."""
    finite = (x[x.isfinite()] for x in outputs.values() if x.requires_grad and not x.is_leaf)
    return sum((x * noise(x.shape).to(x)).sum() / max(1, x.numel()) ** 0.5 for x in finite)


def _tensors(path: str, value: Any) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield path.replace("/", "."), value
    elif hasattr(value, "items") or is_dataclass(value) or isinstance(value, list | tuple):
        table = vars(value) if is_dataclass(value) else value
        for key, each in table.items() if hasattr(table, "items") else enumerate(table):
            yield from _tensors(f"{path}.{key}", each)


def _mapped(call: Call, change: Callable[[Tensor], Tensor]) -> Call:
    """A deep copy with each tensor changed. That reaches into any class of container."""

    class Changed(TorchFunctionMode):
        def __torch_function__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            return change(args[0]) if func is Tensor.__deepcopy__ else func(*args, **(kwargs or {}))

    with Changed():
        return deepcopy(call)


class _Differentiations(TorchFunctionMode):
    seen = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.seen = self.seen or func is torch.autograd.grad
        return func(*args, **(kwargs or {}))
