"""The fastest strategy that meets the dtype's limits, for each call. All its rules are here.

They come from the study. Neither the clock nor the cache has a say, so a run repeats bit for bit.
"""

from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from forcebench._torch.dispatch import is_transformed
from forcebench.core.batch import Batch
from forcebench.core.derivatives import Outputs
from forcebench.core.progress import say
from forcebench.errors import Unavailable, Unsupported, WrongDerivative
from forcebench.kernels import gpu
from forcebench.kernels.fusable import hot_spots
from forcebench.strategies import Strategy, load_strategy
from forcebench.tables.adaptive import tables_of

if TYPE_CHECKING:
    from forcebench.compiler.inputs import Inputs

# With fewer, fitting a table in every call costs more than the network on the edges themselves.
_EDGES_FOR_A_FIT = 2000

_SAID = WeakKeyDictionary[nn.Module, set[str]]()


class Work(NamedTuple):
    """What the rules know of a call."""

    like: Tensor  # has its dtype and its device
    edges: int = 0
    refits: bool = False  # whether a table would serve this call alone, as while the weights train
    higher: bool = False  # whether the forces may be differentiated in the positions


def reads_table(work: Work) -> bool:
    # On a GPU the step would wait for the fit, which takes longer than all that it saves.
    if work.higher or gpu.serves(work.like) or not work.like.is_cpu:
        return False
    return not work.refits or work.edges >= _EDGES_FOR_A_FIT


def ranked(work: Work, has_kernels: bool, has_tables: bool) -> list[str]:
    """The strategies that can do this work, the fastest first."""
    device, dtype = work.like.device.type, work.like.dtype
    if is_transformed() or torch.is_autocast_enabled(device):
        return ["eager"]
    kernels = has_kernels and device in ("cpu", "cuda") and dtype in (torch.float32, torch.float64)
    fits = {
        "tabulated": kernels and has_tables and reads_table(work),
        "custom_op": kernels,
        "compile": not work.higher,  # it has no third derivative
        "eager": True,
    }
    return [name for name in fits if fits[name]]


class Auto(Strategy):
    """A strategy that refuses a model which eager autograd takes is not tried again."""

    kernels = True

    def __init__(self, model: nn.Module, stress: bool) -> None:
        super().__init__(model, stress)
        self._offers = bool(hot_spots(model)), bool(tables_of(model))
        self._strategies: dict[str, Strategy] = {}
        self._refused: set[str] = set()
        self._use("eager")

    @property
    def compilations(self) -> int:
        return sum(strategy.compilations for strategy in self._strategies.values())

    def __call__(self, batch: Batch) -> Outputs:
        name = self._name_for(batch)
        try:
            outputs = self._use(name)(batch)
        except (Unsupported, Unavailable, WrongDerivative) as reason:
            if name == "eager":
                raise
            outputs = self._use("eager")(batch)
            self._refused.add(name)
            self._say_once(f"auto does without {name} for {type(self.model).__name__}: {reason}")
        else:
            self._say_once(f"auto runs {type(self.model).__name__} as {name}")
        return outputs

    def completed(self, batch: Batch) -> Batch:
        return self._use(self._name_for(batch)).completed(batch)

    def metrics(self) -> dict[str, float]:
        return self._strategies[self._last].metrics() | {f"chose_{self._last}": 1}

    def on(self, inputs: "Inputs") -> Outputs:
        return self._strategies[self._last].on(inputs)

    def _name_for(self, batch: Batch) -> str:
        graph = torch.is_grad_enabled()
        trains = graph and any(x.requires_grad for x in self.model.parameters())
        higher = graph and (batch.positions.requires_grad or batch.cell.requires_grad)
        work = Work(batch.positions, batch.edges.shape[1], trains, higher)
        return next(name for name in ranked(work, *self._offers) if name not in self._refused)

    def _use(self, name: str) -> Strategy:
        if name not in self._strategies:
            self._strategies[name] = load_strategy(name)(self.model, self.stress)
        self._last, self.kernels = name, self._strategies[name].kernels
        return self._strategies[name]

    def _say_once(self, line: str) -> None:
        if line not in (said := _SAID.setdefault(self.model, set())):
            said.add(line)
            say(line)


STRATEGY = Auto
