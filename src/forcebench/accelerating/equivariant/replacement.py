"""A model's forward, with each e3nn module that we cover replaced by its stand-in."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import nn

from forcebench._torch.calls import plain_call
from forcebench._torch.deferring import tree_map_only, unintercepted
from forcebench._torch.modules import optimized_execution
from forcebench._torch.twins import rerouted
from forcebench.accelerating.equivariant import stand_ins
from forcebench.accelerating.equivariant.contraction import ForContraction
from forcebench.accelerating.equivariant.deferred import Deferred, resolved
from forcebench.accelerating.equivariant.rules import Rules, Widths, is_plain_context
from forcebench.accelerating.equivariant.stand_ins import StandIn
from forcebench.errors import InputError, Unsupported
from forcebench.models.equivariant.paths import require_convolution

# By the module that exports a class, and its name. The first that covers it is taken.
_STAND_INS: dict[tuple[str, str], tuple[type[StandIn], ...]] = {
    ("e3nn.o3", "TensorProduct"): (stand_ins.ForConvolution, stand_ins.ForSelfConnection),
    ("e3nn.o3", "Linear"): (stand_ins.ForLinear,),
    ("e3nn.o3", "SphericalHarmonics"): (stand_ins.ForHarmonics,),
    ("e3nn.nn", "Gate"): (stand_ins.ForGate,),
    ("e3nn.nn", "FullyConnectedNet"): (stand_ins.ForRadialNetwork,),
    ("mace.modules.symmetric_contraction", "SymmetricContraction"): (ForContraction,),
}


def candidates(
    module: nn.Module, path: str = ""
) -> Iterator[tuple[str, tuple[type[StandIn], ...]]]:
    """The outermost modules of those classes that have their class's own `forward`."""
    for (home, name), kinds in _STAND_INS.items():
        known = getattr(sys.modules.get(home), name, None)
        if known and isinstance(module, known) and module.forward == known.forward.__get__(module):
            yield path, kinds
            return
    for name, child in module.named_children():
        yield from candidates(child, f"{path}.{name}".lstrip("."))


def holds_convolution(model: nn.Module) -> bool:
    """Without one, too little of a step is ours to pay for the detour."""
    for path, kinds in candidates(model):
        if stand_ins.ForConvolution in kinds:
            with suppress(InputError):
                require_convolution(model.get_submodule(path))
                return True
    return False


class Replacement:
    """It goes by the modules' paths, and so serves a copy of the model too."""

    def __init__(self, model: nn.Module) -> None:
        if not holds_convolution(model):
            raise Unsupported("it holds no convolution on e3nn's own tensor product")
        self._widths, self.stand_ins = Widths(), dict[str, StandIn]()
        with torch.random.fork_rng(devices=[]), torch.device("cpu"):
            for path, kinds in candidates(model):
                for kind in kinds:
                    with suppress(Unsupported, InputError):
                        self.stand_ins[path] = kind(model.get_submodule(path), self._widths)
                        break

    def modules_of(self, model: nn.Module) -> list[nn.Module]:
        return [model.get_submodule(path) for path in self.stand_ins]

    def __call__(self, model: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        pairs = zip(self.stand_ins.values(), self.modules_of(model), strict=True)
        forwards = {id(module): partial(_forward, stand_in, module) for stand_in, module in pairs}
        # TorchScript's fusers read a tensor's memory without asking it.
        with Rules(self._widths), optimized_execution(False):
            result = plain_call(rerouted(model, forwards))(*args, **kwargs)
        return _without_deferred(result)

    def __str__(self) -> str:
        counts = Counter(stand_in.label for stand_in in self.stand_ins.values())
        return ", ".join(f"{label} ×{count}" for label, count in sorted(counts.items()))


def _forward(stand_in: StandIn, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    with unintercepted():
        result = stand_in(module, *args, **kwargs) if is_plain_context() else None
        if result is not None:
            return result
        args, kwargs = tree_map_only(Deferred, resolved, (args, kwargs))
        return module.forward(*args, **kwargs)


def _without_deferred(result: Any) -> Any:
    """In place where the result is a table, since that may be the caller's own."""
    if hasattr(result, "items") and hasattr(result, "__setitem__"):
        for key, value in list(result.items()):
            if isinstance(value, Deferred):
                result[key] = resolved(value)
        return result
    return tree_map_only(Deferred, resolved, result)
