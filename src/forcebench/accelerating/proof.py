"""Our results against the package's own forward and gradients, on a copy of its model."""

from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from forcebench.accelerating.engine import Engine, Mapped
from forcebench.core.declared import trainable
from forcebench.errors import Unsupported
from forcebench.integrations.common.adapter import Adapter, Arguments, noise
from forcebench.integrations.common.plain import Settings
from forcebench.verify.comparison import FORCE_LOSS, WHOLE_LOSS, Quantities
from forcebench.verify.reference import against_float64
from forcebench.verify.verdict import Verdict, doubt_about
from forcebench.verify.weights import assign, copy_of, random_direction, stepped

_WEIGHT_STEP = 0.02  # relative; behind a layer of zeros, every gradient would be zero


def prove(
    adapter: Adapter,
    model: nn.Module,
    settings: Settings,
    native: nn.Module,
    strategy: str,
    call: Arguments,
) -> Verdict:
    """The model, its gradients and the random generators stay as they were."""
    like = next(native.parameters())
    verdict, devices = Verdict(), [like.device] if like.is_cuda else []
    with torch.enable_grad(), torch.random.fork_rng(devices=devices):
        subject = adapter.for_proof(deepcopy(model), like.dtype)
        names = with_moved_weights(subject)
        copies = {like.dtype: subject}
        if like.dtype != torch.float64:
            copies[torch.float64] = adapter.for_proof(deepcopy(subject), torch.float64)
        engine = Engine(Mapped(adapter, subject, settings, native), strategy)

        def theirs(probe: Arguments, dtype: torch.dtype) -> Quantities:
            result = adapter.reference(copies[dtype], _fresh(probe, dtype))
            expected = _results(adapter, copies[dtype], names, result)
            if dtype == torch.float64:
                verdict.doubt = verdict.doubt or doubt_about(expected, ["forces", FORCE_LOSS])
            return expected

        for probe in adapter.probes(subject, call):
            try:
                request = adapter.read(subject, _fresh(probe, None))
            except Unsupported as reason:
                return Verdict(doubt=f"on a part of this batch, {reason}")
            result = engine(request, engine.indexed(request))
            found = _results(adapter, subject, names, result)
            errors, limits = against_float64(found, partial(theirs, probe), like.dtype)
            verdict.tolerances |= limits
            verdict.add("first call", errors)
    return verdict


def with_moved_weights(copy: nn.Module) -> list[str]:
    """Makes every weight trainable, moves it a little, and gives the names."""
    names = [name for name, x in trainable(copy.requires_grad_()).items() if x.numel()]
    weights = copy_of(copy, names)
    assign(copy, stepped(weights, random_direction(weights, 0), _WEIGHT_STEP))
    return names


def _results(adapter: Adapter, model: nn.Module, names: list[str], result: Any) -> Quantities:
    """The outputs, and the gradients of a random loss: on the forces, and on all the rest."""
    outputs = adapter.quantities(result)
    terms = {key: (x * noise(x.shape).to(x)).sum() for key, x in outputs.items() if x.requires_grad}
    losses = {FORCE_LOSS: terms.pop("forces", None), WHOLE_LOSS: sum(terms.values())}
    weights = [model.get_parameter(name) for name in names]
    for loss, value in losses.items():
        if isinstance(value, Tensor):
            gradients = torch.autograd.grad(
                value, weights, retain_graph=True, materialize_grads=True
            )
            outputs |= {f"{loss}/{name}": x for name, x in zip(names, gradients, strict=True)}
    return {key: x.detach().cpu().double() for key, x in outputs.items()}


def _fresh(value: Any, dtype: torch.dtype | None) -> Any:
    """The packages write to their arguments. Only float64 is asked for, and never narrows."""
    if isinstance(value, dict):
        return {name: _fresh(each, dtype) for name, each in value.items()}
    if not (isinstance(value, Tensor) and value.is_floating_point()):
        return value
    return value.detach().to(dtype if dtype == torch.float64 else value.dtype, copy=True)
