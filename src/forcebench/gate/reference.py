"""The plain model, eager, in float64: built apart from the subject, and given its weights."""

import copy
import hashlib
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import nn

from forcebench.core.cache import cached_file
from forcebench.core.declared import is_long_range, trainable
from forcebench.core.derivatives import Outputs
from forcebench.gate.probe import Probe, loss_terms
from forcebench.gate.task import Task
from forcebench.preparing import prepare
from forcebench.verify.comparison import (
    FORCE_LOSS,
    WHOLE_LOSS,
    Quantities,
    by_quantity,
    relative_errors,
)
from forcebench.verify.differences import Move, Slopes
from forcebench.verify.precision import default_dtype
from forcebench.verify.weights import Weights, assign, copy_of, using

CACHE_FOLDER = "references"

Result = TypeVar("Result")


class Reference:
    """Make it from a new `model`, before a task or a strategy has touched that.

    `build` makes another such model in the default dtype. `identity` names all that the results
    depend on besides the probe and the weights; without one they are not kept on disk.
    """

    def __init__(
        self,
        model: nn.Module,
        build: Callable[[], nn.Module],
        task: Task,
        identity: str | None = None,
    ) -> None:
        self.weights = copy_of(model, list(trainable(model)))
        self._state = copy.deepcopy(model.state_dict())
        self._local = not is_long_range(model)
        self._build, self._task, self._identity = build, task, identity
        self._models: dict[torch.dtype, nn.Module] = {}
        self._results: dict[str, Any] = {}

    def copies(self, probe: Probe) -> int:
        """How many times larger the probe is than what the reference computes for it."""
        return probe.workload.copies if self._local else 1

    def expected(
        self, probe: Probe, weights: Weights | None = None, keep: bool = True
    ) -> Quantities:
        """The task's quantities at the probe's full size."""
        found = dict(self._on_small_cell(probe, weights, keep))
        if (copies := self.copies(probe)) > 1:
            found["energy"] = found["energy"] * copies
            for name in found.keys() & {"forces", "hvp"}:
                found[name] = found[name][probe.workload.origin]
        return found

    def difference_errors(self, probe: Probe) -> dict[str, float]:
        """The reference's own errors, against finite differences."""
        claimed = self._on_small_cell(probe)

        @torch.no_grad()
        def compute(eager: nn.Module, probe: Probe) -> dict[str, float]:
            case = probe.case(eager, torch.float64, stale=False)

            def evaluate(move: Move, weights: Weights) -> Outputs:
                with using(eager, weights):
                    return eager(move(case.batch))

            def losses(outputs: Outputs) -> Quantities:
                energy_term, force_term = loss_terms(outputs, case)
                return {WHOLE_LOSS: energy_term + force_term, FORCE_LOSS: force_term}

            slopes = Slopes(evaluate, case.batch, claimed, seed=probe.seed)
            errors = slopes.along_positions(case.direction)
            errors |= slopes.along_strain() if self._task.stress else {}
            if self._task.trains:
                errors |= slopes.along_weights(copy_of(eager, list(trainable(eager))), losses)
            return errors

        return self.computed("differences", compute, probe, torch.float64)

    def eager_errors(self, probe: Probe) -> dict[str, float]:
        """What rounding alone costs the plain model in the probe's dtype."""
        expected = self._on_small_cell(probe)

        def compute(eager: nn.Module, probe: Probe) -> dict[str, float]:
            found = self._task.expected(eager, probe.case(eager, stale=False))
            return by_quantity(relative_errors(found, expected, probe.dtype))

        return self.computed("rounding", compute, probe, probe.dtype)

    def computed(
        self,
        name: str,
        compute: Callable[[nn.Module, Probe], Result],
        probe: Probe,
        dtype: torch.dtype,
        weights: Weights | None = None,
        keep: bool = True,
    ) -> Result:
        """`compute(eager model, probe)`, on the base cell if that will do, and only once."""
        small = probe.on_base_cell() if self._local else probe
        weights = weights or self.weights

        def fresh() -> Result:
            try:
                with default_dtype(dtype):
                    eager = self._eager(dtype, probe.device)
                    assign(eager, weights)
                    return compute(eager, small)
            except Exception as error:
                error.add_note("in the gate's eager reference")
                raise

        digest = hashlib.sha256(repr((self._identity, name, small.key, dtype)).encode())
        for value in weights.values():
            digest.update(value.cpu().numpy().tobytes())
        key = digest.hexdigest()[:32]
        if key not in self._results:
            if self._identity and keep:
                file = cached_file(f"{CACHE_FOLDER}/{key}.pt", lambda to: torch.save(fresh(), to))
                self._results[key] = torch.load(file, weights_only=True)
            else:
                self._results[key] = fresh()
        return self._results[key]

    def _on_small_cell(
        self, probe: Probe, weights: Weights | None = None, keep: bool = True
    ) -> Quantities:
        def compute(eager: nn.Module, probe: Probe) -> Quantities:
            found = self._task.expected(eager, probe.case(eager, torch.float64, stale=False))
            return {key: value.detach().cpu() for key, value in found.items()}

        return self.computed("expected", compute, probe, torch.float64, weights, keep)

    def _eager(self, dtype: torch.dtype, device: torch.device) -> nn.Module:
        if dtype not in self._models:
            model = self._build().to(device)
            model.load_state_dict(self._state)
            self._task.configure(model)
            self._models[dtype] = prepare(model, "eager", stress=self._task.stress)
        return self._models[dtype]
