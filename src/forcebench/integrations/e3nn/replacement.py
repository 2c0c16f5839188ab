"""A model's forward, with each e3nn module that we cover replaced by its stand-in."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.jit import ScriptModule

from forcebench._torch.calls import plain_call
from forcebench._torch.deferring import unintercepted
from forcebench._torch.modules import optimized_execution
from forcebench._torch.twins import rerouted
from forcebench.errors import InputError, Unsupported
from forcebench.integrations.e3nn import stand_ins
from forcebench.integrations.e3nn.contraction import ForContraction
from forcebench.integrations.e3nn.deferred import deferring
from forcebench.integrations.e3nn.rules import Rules, Widths, is_plain_context
from forcebench.integrations.e3nn.stand_ins import ForConvolution, StandIn
from forcebench.integrations.e3nn.tape import Tape
from forcebench.models.equivariant.paths import require_convolution

# By the module that exports a class, and its name. The first that covers it is taken.
_STAND_INS: dict[tuple[str, str], tuple[type[StandIn], ...]] = {
    ("e3nn.o3", "TensorProduct"): (ForConvolution, stand_ins.ForSelfConnection),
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
        if ForConvolution in kinds:
            with suppress(InputError):
                require_convolution(model.get_submodule(path))
                return True
    return False


class Replacement:
    """It goes by the modules' paths, and so serves a copy of the model too."""

    def __init__(self, model: nn.Module, tabulated: bool = False) -> None:
        if not holds_convolution(model):
            raise Unsupported("it holds no convolution on e3nn's own tensor product")
        self._widths, self.stand_ins = Widths(), dict[str, StandIn]()
        self._tabulated = tabulated
        with torch.random.fork_rng(devices=[]), torch.device("cpu"):
            for path, kinds in candidates(model):
                for kind in kinds:
                    with suppress(Unsupported, InputError):
                        self.stand_ins[path] = kind(model.get_submodule(path), self._widths)
                        break
        within = tuple(f"{path}." for path in self.stand_ins)
        scripts = (path for path, x in model.named_modules() if tabulated and _is_script(x))
        self._scripts = [path for path in scripts if not path.startswith(within)]

    def modules_of(self, model: nn.Module) -> list[nn.Module]:
        return [model.get_submodule(path) for path in self.stand_ins]

    def __call__(self, model: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        pairs = zip(self.stand_ins.values(), self.modules_of(model), strict=True)
        tape = Tape() if self._tabulated else None
        forwards = {id(x): partial(_forward, stand_in, x, tape) for stand_in, x in pairs}
        if tape is not None:
            scripts = map(model.get_submodule, self._scripts)
            forwards |= {id(script): partial(_recorded, script, tape) for script in scripts}
        # TorchScript's fusers read a tensor's memory without asking it.
        with deferring(), Rules(self._widths, tape), optimized_execution(False):
            result = plain_call(rerouted(model, forwards))(*args, **kwargs)
        if tape is not None:
            tape.watch_the_skipped()
        return result

    def table_pieces(self) -> list[int]:
        """Of each convolution that read a table in the last call."""
        tables = (x.table for x in self.stand_ins.values() if isinstance(x, ForConvolution))
        return [table.pieces_used for table in tables if table.pieces_used]

    def __str__(self) -> str:
        counts = Counter(stand_in.label for stand_in in self.stand_ins.values())
        counts.update("table" for _ in self.table_pieces())
        return ", ".join(f"{label} ×{count}" for label, count in sorted(counts.items()))


def _forward(
    stand_in: StandIn, module: nn.Module, tape: Tape | None, /, *args: Any, **kwargs: Any
) -> Any:
    if not is_plain_context():
        return module.forward(*args, **kwargs)
    with unintercepted():
        options = {"tape": tape} if isinstance(stand_in, ForConvolution) else {}
        result = stand_in(module, *args, **kwargs, **options)
        if result is not None and tape and isinstance(stand_in, stand_ins.ForRadialNetwork):
            tape.record(module.forward, args, kwargs, result, whole=True)
    return module.forward(*args, **kwargs) if result is None else result


def _is_script(module: nn.Module) -> bool:
    """One without weights, as an envelope is. The tape sees nothing of what it does inside."""
    return isinstance(module, ScriptModule) and not module.state_dict()


def _recorded(script: nn.Module, tape: Tape, /, *args: Any, **kwargs: Any) -> Any:
    result = script(*args, **kwargs)
    with unintercepted():
        tape.record(script, args, kwargs, result, whole=True)
    return result
