"""Inductor over energy, forces and the backward pass of a loss on them, for all sizes at once."""

import logging
import threading
from collections import deque
from dataclasses import dataclass, replace
from typing import Any

from torch import nn

from forcebench._torch.dispatch import is_transformed
from forcebench.compiler.check import check_graph, small_part
from forcebench.compiler.effects import settled
from forcebench.compiler.graph import CompiledGraph
from forcebench.compiler.guarded import Guarded
from forcebench.compiler.inputs import Inputs, dense
from forcebench.core.batch import Batch
from forcebench.core.derivatives import Outputs, refuse_autocast
from forcebench.core.progress import stage
from forcebench.errors import Unsupported
from forcebench.kernels.build import compiler
from forcebench.strategies.eager import Eager

# A model that needs more within `_RECENT_CALLS` is better off without a compiler.
MOST_GRAPHS = 16
_RECENT_CALLS = 200
_MOST_KEPT = 64
# A tracer and Inductor change torch's global state while they work.
_ONE_AT_A_TIME = threading.RLock()

_log = logging.getLogger("forcebench")


@dataclass
class _Candidate:
    graph: CompiledGraph
    checked: bool = False
    doubted: bool = False

    def fits(self, inputs: Inputs) -> bool:
        return self.graph.fits(inputs)


class Compile(Eager):
    def __init__(self, model: nn.Module, stress: bool) -> None:
        super().__init__(model, stress)
        self._candidates = Guarded[_Candidate](_MOST_KEPT)
        self._graphs: dict[str, CompiledGraph] = {}
        self._set_up: set[str] = set()
        self._calls = 0
        self._builds: deque[int] = deque(maxlen=MOST_GRAPHS)  # at which calls

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_graphs": {}}  # compiled code is loaded again from the cache

    @property
    def compilations(self) -> int:
        return len(self._graphs)

    def __call__(self, batch: Batch) -> Outputs:
        refuse_autocast(batch, "compiled graphs")
        if is_transformed():
            raise Unsupported(
                "a compiled model works under autograd, not forward mode or torch.func"
            )
        self._calls += 1
        found = self._candidates.find(batch, self.kernels, _Candidate.fits)
        if found and found[0].checked:
            return found[0].graph.for_model(found[1])
        with _ONE_AT_A_TIME:
            if (found := self._candidate(batch)) is None:
                outputs = super().__call__(batch)
                if found := self._candidate(batch):  # so that all set-up is in this call
                    self._check(*found, batch)
                return outputs
            self._check(*found, batch)
        return found[0].graph.for_model(found[1]) if found[0].checked else super().__call__(batch)

    def on(self, inputs: Inputs) -> Outputs:
        found = self._candidates.find(inputs.batch(inputs.tensors), self.kernels, _Candidate.fits)
        if not (found and found[0].checked):
            raise Unsupported("CUDA graphs need a batch on which the compiled graph can be checked")
        return found[0].graph(replace(inputs, tensors=list(map(dense, inputs.tensors))))

    def _candidate(self, batch: Batch) -> tuple[_Candidate, Inputs] | None:
        """None if the model has yet to set itself up."""
        if found := self._candidates.find(batch, self.kernels, _Candidate.fits):
            return found
        compiler()  # Inductor's own message for a missing compiler does not say what to install
        if (inputs := settled(self.model, batch, self.kernels, self._set_up)) is None:
            return None
        self._count_a_build(inputs)
        candidate = _Candidate(CompiledGraph.build(inputs, self.stress, self._graphs))
        self._candidates.add(candidate, inputs)
        return candidate, inputs

    def _check(self, candidate: _Candidate, inputs: Inputs, batch: Batch) -> None:
        if candidate.checked:
            return
        part = small_part(inputs, batch)
        with stage("checking the graph against eager autograd"):
            verdict = check_graph(
                candidate.graph, part if candidate.fits(part) else inputs, self.stress
            )
        if not (verdict.ok or candidate.doubted):
            _log.warning("eager autograd answers until the graph is checked: %s", verdict.doubt)
        candidate.checked, candidate.doubted = verdict.ok, not verdict.ok

    def _count_a_build(self, inputs: Inputs) -> None:
        if len(self._builds) == MOST_GRAPHS and self._calls - self._builds[0] < _RECENT_CALLS:
            cause = "it turns a size into a Python number, as len(tensor) and int(size) do"
            if path := self._candidates.change(inputs.guard):
                cause = f"{path} keeps changing, so keep it in a buffer"
            raise Unsupported(f"the model has just needed {MOST_GRAPHS} graphs: {cause}")
        self._builds.append(self._calls)


STRATEGY = Compile
