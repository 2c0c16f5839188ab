"""A model's forward, with each e3nn module that we cover replaced by its stand-in."""

import sys
from collections import Counter
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.jit import ScriptModule

from forcebench._torch.calls import plain_call
from forcebench._torch.deferring import unintercepted
from forcebench._torch.isolation import isolated
from forcebench._torch.modules import optimized_execution
from forcebench._torch.views import rerouted
from forcebench.core.trees import with_changed
from forcebench.errors import InputError, Unsupported
from forcebench.integrations.common.known import require_known
from forcebench.integrations.e3nn import stand_ins
from forcebench.integrations.e3nn.contraction import ForContraction
from forcebench.integrations.e3nn.deferred import Deferred, deferring, resolved
from forcebench.integrations.e3nn.rules import Rules, Widths, is_plain_context
from forcebench.integrations.e3nn.stand_ins import ForConvolution, StandIn
from forcebench.integrations.e3nn.tape import Tape
from forcebench.models.equivariant.paths import require_convolution

# By the package and the name of a module's class. The first that covers it is taken.
_STAND_INS: dict[str, tuple[type[StandIn], ...]] = {
    "e3nn.TensorProduct": (ForConvolution, stand_ins.ForSelfConnection),
    "e3nn.FullyConnectedTensorProduct": (stand_ins.ForSelfConnection,),
    "e3nn.Linear": (stand_ins.ForLinear,),
    "e3nn.SphericalHarmonics": (stand_ins.ForHarmonics,),
    "e3nn.Gate": (stand_ins.ForGate,),
    "e3nn.FullyConnectedNet": (stand_ins.ForRadialNetwork,),
    "mace.SymmetricContraction": (ForContraction,),
}


def holds_convolution(model: nn.Module) -> bool:
    """Without one, too little of a step is ours to pay for the detour."""
    return any(map(_is_convolution, model.modules()))


def _is_convolution(module: nn.Module) -> bool:
    if isinstance(module, getattr(sys.modules.get("e3nn.o3"), "TensorProduct", ())):
        with suppress(InputError):
            require_convolution(module)
            return True
    return False


class Replacement:
    """It goes by the modules' paths, and so serves a copy of the model too."""

    def __init__(self, model: nn.Module, tabulated: bool = False) -> None:
        if not holds_convolution(model):
            raise Unsupported("it holds no convolution on e3nn's own tensor product")
        self._widths, self.stand_ins = Widths(), dict[str, StandIn]()
        self._tabulated, self.kept = tabulated, ""
        with isolated(), torch.device("cpu"):
            for path, module in model.named_modules():
                try:
                    self._add(path, module)
                except Unsupported as reason:
                    self.kept = f"the convolution {path} keeps its own code: {reason}"
        if not self.stand_ins:
            raise Unsupported(self.kept)
        within = tuple(f"{path}." for path in self.stand_ins)
        scripts = (path for path, x in model.named_modules() if tabulated and _is_script(x))
        self._scripts = [path for path in scripts if not path.startswith(within)]

    def _add(self, path: str, module: nn.Module) -> None:
        if _is_convolution(module):
            require_known(module)
        package = type(module).__module__.partition(".")[0]
        for kind in _STAND_INS.get(f"{package}.{type(module).__name__}", ()):
            with suppress(Unsupported, InputError):
                require_known(module)
                self.stand_ins[path] = kind(module, self._widths)
                return

    def without_tables(self) -> "Replacement":
        """On the same stand-ins."""
        exact = copy(self)
        exact._tabulated, exact._scripts = False, []
        return exact

    def with_new_tables(self) -> "Replacement":
        other = copy(self)
        other.stand_ins = {path: copy(x) for path, x in self.stand_ins.items()}
        for stand_in in other.stand_ins.values():
            if isinstance(stand_in, ForConvolution):
                stand_in.table = stand_in.table.anew()
        return other

    def modules_of(self, model: nn.Module) -> list[nn.Module]:
        """All that must stay as they are."""
        return [model.get_submodule(path) for path in (*self.stand_ins, *self._scripts)]

    def __call__(self, model: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        tape = Tape() if self._tabulated else None
        calls = [partial(_forward, stand_in) for stand_in in self.stand_ins.values()]
        pairs = zip(calls + [_recorded] * len(self._scripts), self.modules_of(model), strict=True)
        forwards = {id(module): partial(call, module, tape) for call, module in pairs}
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

    def why_exact(self) -> str | None:
        """Why a convolution read no table in the last call with tables, or None if all did."""
        tables = (x.table for x in self.stand_ins.values() if isinstance(x, ForConvolution))
        return next(filter(None, (table.attempts.why_exact for table in tables)), None)

    def has_read_a_table(self) -> bool:
        return self._tabulated and bool(self.table_pieces())

    def __str__(self) -> str:
        counts = Counter(stand_in.label for stand_in in self.stand_ins.values())
        counts.update("table" for _ in self.table_pieces())
        replaced = ", ".join(f"{label} ×{count}" for label, count in sorted(counts.items()))
        return f"{replaced}; {self.kept}" if self.kept else replaced


def _forward(
    stand_in: StandIn, module: nn.Module, tape: Tape | None, /, *args: Any, **kwargs: Any
) -> Any:
    if is_plain_context():
        options = {"tape": tape} if isinstance(stand_in, ForConvolution) else {}
        with unintercepted():
            if (result := stand_in(module, *args, **kwargs, **options)) is not None:
                if tape and isinstance(stand_in, stand_ins.ForRadialNetwork):
                    tape.record(module.forward, args, kwargs, result, whole=True)
                return result
    args, kwargs = with_changed(Deferred, resolved, (args, kwargs))
    return module.forward(*args, **kwargs)


def _is_script(module: nn.Module) -> bool:
    """One without weights, as an envelope is. The tape sees nothing of what it does inside."""
    return isinstance(module, ScriptModule) and not module.state_dict()


def _recorded(script: nn.Module, tape: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = script(*args, **kwargs)
    with unintercepted():
        tape.record(script, args, kwargs, result, whole=True)
    return result
