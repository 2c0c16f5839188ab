"""Probes and outputs of a model whose arguments and results we do not know."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import is_dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from forcebench.accelerating.comparison import SLOPE, Probe, mapped
from forcebench.core.derivatives import Outputs
from forcebench.verify.probes import noise

_PROBE_EDGES = 384  # enough for every kernel that a larger batch uses

Call = tuple[tuple[Any, ...], dict[str, Any]]


def probes(call: Call) -> Iterator[Probe]:
    """The call with few of its edges, if those can be told, and then whole."""
    edges = edges_in(tensors_in(call))

    def few(x: Tensor) -> Tensor:
        if x.shape == (2, edges):
            return x[:, :_PROBE_EDGES]
        return x[:_PROBE_EDGES] if x.shape[:1] == (edges,) else x

    for each in (mapped(call, few), call) if edges > _PROBE_EDGES else (call,):
        # Positions or edge vectors, and neither whole shifts nor one of three elements.
        vectors = (x for x in tensors_in(each) if x.is_floating_point() and x.shape[-1:] == (3,))
        yield Probe(each, [x for x in vectors if x.frac().any()])


def edges_in(tensors: Iterable[Tensor]) -> int:
    lists = (x for x in tensors if x.ndim == 2 == len(x) and not x.is_floating_point())
    return max((x.shape[1] for x in lists), default=0)


def tensors_in(call: Call) -> list[Tensor]:
    tensors: list[Tensor] = []
    mapped(call, lambda x: tensors.append(x) or x)  # type: ignore[func-returns-value]
    return tensors


def outputs_of(model: Callable[..., Any], call: Call) -> Outputs:
    variables = [x for x in tensors_in(call) if x.requires_grad]
    with _Differentiations() as inside:
        result = model(*call[0], **call[1])
    # Labels pass through some models, and NaN marks one that is missing, or a molecule's stress.
    outputs = {
        name.lstrip(".") or "result": (x.detach() if x.is_leaf else x).nan_to_num(0, 0, 0)
        for name, x in named_tensors("", result)
        if x.is_floating_point()
    }
    # A model that returns only an energy is differentiated by its caller.
    if variables and not inside.seen and (live := [x for x in outputs.values() if x.requires_grad]):
        seeds = [noise(x.shape).to(x) for x in live]
        slopes = torch.autograd.grad(
            live, variables, seeds, create_graph=True, materialize_grads=True
        )
        outputs |= {f"{SLOPE} {place}": slope for place, slope in enumerate(slopes)}
    return outputs


def named_tensors(path: str, value: Any) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield path.replace("/", "."), value
    elif hasattr(value, "items") or is_dataclass(value) or isinstance(value, list | tuple):
        table = vars(value) if is_dataclass(value) else value
        for key, each in table.items() if hasattr(table, "items") else enumerate(table):
            yield from named_tensors(f"{path}.{key}", each)


class _Differentiations(TorchFunctionMode):
    """Each keeps its graph, which a call for inference would free before our loss is taken."""

    seen = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.autograd.grad:
            self.seen, kwargs = True, kwargs | {"retain_graph": True}
        return func(*args, **(kwargs or {}))
