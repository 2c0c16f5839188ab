"""What a user may do to any model between two calls. Both sides get the same draws."""

import io
from collections.abc import Callable
from copy import deepcopy
from functools import cache, partial
from typing import NamedTuple
from unittest import TestCase

import torch
from torch import nn
from torch.nn.utils import parametrize


class Change(NamedTuple):
    apply: Callable  # (model, rng) -> a note for the report
    known: bool = True  # whether our kernels must still run
    local: bool = False  # whether it makes only one module unknown
    copies: bool = False  # `apply` returns another model
    converts: bool = False  # `apply` returns the new dtype


def late(result):
    """Differs only under an odd seed, which the first call after a change never has."""
    is_floating = isinstance(result, torch.Tensor) and result.is_floating_point()
    return result * 1.25 if is_floating and torch.initial_seed() % 2 else result


def _some_module(model, rng, fits=lambda module: True):
    generated = torch.jit.ScriptModule | torch.fx.GraphModule
    paths = [
        path
        for path, x in model.named_modules()
        if path and not isinstance(x, generated) and "_compiled" not in path and fits(x)
    ]
    path = rng.choice(paths)
    return path, model.get_submodule(path)


def _has_forward(module):
    return type(module).forward is not nn.Module.forward and not parametrize.is_parametrized(module)


@cache
def _subclass_of(kind):
    def forward(self, *args, **kwargs):
        return late(kind.forward(self, *args, **kwargs))

    return type(kind.__name__, (kind,), {"forward": forward})


def subclass(model, rng):
    path, module = _some_module(model, rng, _has_forward)
    module.__class__ = _subclass_of(type(module))
    return path


def _overridden(module, *args, **kwargs):
    return late(type(module).forward(module, *args, **kwargs))


def override(model, rng):
    path, module = _some_module(model, rng, _has_forward)
    module.forward = partial(_overridden, module)
    return path


def _late_hook(module, inputs, result):
    return late(result)


def hook(model, rng):
    path, module = _some_module(model, rng, _has_forward)
    module.register_forward_hook(_late_hook)
    return path


class Wrapper(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, *args, **kwargs):
        return late(self.inner(*args, **kwargs))


def wrap(model, rng):
    path, module = _some_module(model, rng, _has_forward)
    model.set_submodule(path, Wrapper(module))
    return path


class Late(nn.Module):
    def forward(self, weight):
        return late(weight)


def _own_weights(module):
    return [name for name, x in module.named_parameters(recurse=False) if x.numel()]


def parametrise(model, rng):
    def fits(module):
        return _has_forward(module) and _own_weights(module)

    path, module = _some_module(model, rng, fits)
    parametrize.register_parametrization(module, rng.choice(_own_weights(module)), Late())
    return path


def new_parameter(model, rng):
    path, module = _some_module(model, rng, _own_weights)
    old = getattr(module, name := rng.choice(_own_weights(module)))
    setattr(module, name, nn.Parameter(0.9 * old.detach(), old.requires_grad))
    return f"{path}.{name}"


def freeze(model, rng):
    """At least one weight is left to train."""
    weights = [x for x in model.parameters() if x.requires_grad and x.numel()]
    for weight in rng.sample(weights, len(weights) // 2):
        weight.requires_grad_(False)


def write_weights(model, rng):
    """Past autograd's count of versions, as an average of weights may."""
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data.mul_(rng.uniform(0.9, 1.1))


def load_weights(model, rng):
    model.load_state_dict(deepcopy(model.state_dict()))


def _scaled(entries, rng):
    path, x = rng.choice([(k, x) for k, x in entries if x.is_floating_point() and x.numel()])
    x.data.mul_(0.95)
    return path


def buffer(model, rng):
    return _scaled(model.named_buffers(), rng)


def _settings(module):
    found = vars(module).items()
    return sorted(name for name, x in found if type(x) in (float, bool) and name != "training")


def setting(model, rng):
    path, module = _some_module(model, rng, _settings)
    old = getattr(module, name := rng.choice(_settings(module)))
    setattr(module, name, not old if type(old) is bool else 0.9 * old)
    return f"{path}.{name}"


def convert(model, rng):
    model.to(dtype := torch.float32)
    return dtype


def pickled(model, rng):
    """A copy, where a class has no name to import: deepmd-kit's, or one that a change made."""
    try:
        torch.save(model, file := io.BytesIO())
    except Exception as error:
        with TestCase().assertRaises(type(error)):  # a copy is the plain model
            torch.save(copy := deepcopy(model), io.BytesIO())
        return copy
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


CHANGES = {
    **{f.__name__: Change(f) for f in (new_parameter, freeze, write_weights, load_weights)},
    **{f.__name__: Change(f, False, True) for f in (subclass, override, wrap, parametrise)},
    **{f.__name__: Change(f, False) for f in (hook, buffer, setting)},
    "eval": Change(lambda model, rng: model.eval()),
    "train": Change(lambda model, rng: model.train()),
    "float32": Change(convert, converts=True),
    "copy": Change(lambda model, rng: deepcopy(model), copies=True),
    "pickle": Change(pickled, copies=True),
}
