"""Our results against the package's own, on a copy of the model and on copies of a call."""

from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from forcebench._torch.isolation import isolated, isolated_backward
from forcebench.core.declared import trainable
from forcebench.core.derivatives import Outputs
from forcebench.kernels.build import side_by_side
from forcebench.verify.comparison import Quantities
from forcebench.verify.copies import converted, copied
from forcebench.verify.driver import verify
from forcebench.verify.precision import DefaultDtype, Widened
from forcebench.verify.probes import Trial, with_gradients
from forcebench.verify.verdict import Verdict
from forcebench.verify.weights import move

SLOPE = "gradient in input"  # starts the names of the forces that a caller would take


class Probe(NamedTuple):
    arguments: Any  # with tensors in any class of container
    positions: Collection[Tensor]  # those of them that are rattled


Run = Callable[[nn.Module, Any], Outputs]


class Comparison:
    """The `first` one makes the copy train all its weights, which a later call may do.

    A later one takes the model as it is. `adapt` readies a copy for a dtype.
    """

    def __init__(
        self,
        model: nn.Module,
        first: bool,
        adapt: Callable[[nn.Module, torch.dtype], nn.Module] = lambda copy, dtype: copy,
    ) -> None:
        self._dtype = next(
            x.dtype for x in model.parameters() if x.is_floating_point() and x.numel()
        )
        self._name, self._adapt = "first call" if first else "live batch", adapt
        self._first = first
        self._expected: dict[tuple[int, Trial], tuple[Probe, Quantities]] = {}
        self.copy = adapt(copied(model), self._dtype)
        if first:
            for weight in self.copy.train().parameters():
                weight.requires_grad_(weight.is_floating_point())
            move(trainable(self.copy))

    def verdict(
        self,
        candidate: Run,
        reference: Run,
        probes: Iterable[Probe],
        needed: Collection[str],
        defaults_to_float64: bool = False,
    ) -> Verdict:
        """`defaults_to_float64` is for a candidate that has no constant in the default dtype.

        Candidates that are judged on the same probe share the reference's results.
        """

        def plain(probe: Probe, trial: Trial) -> Quantities:
            if (key := (id(probe), trial)) in self._expected:
                return self._expected[key][1]
            mode: AbstractContextManager[Any] = nullcontext()
            copy = self.copy
            if trial.dtype != self._dtype:
                copy, mode = self._in_float64, Widened()
            elif defaults_to_float64 and trial.dtype == torch.float64:
                mode = DefaultDtype(torch.float64)
            with mode:
                results = self._results(copy, reference, probe, trial)
            self._expected[key] = probe, {name: x.detach() for name, x in results.items()}
            return results

        def fast(probe: Probe, trial: Trial) -> Quantities:
            run = isolated()(partial(self._results, self.copy, candidate, probe, trial, True))
            return side_by_side(run) if self._first else run()

        with torch.enable_grad():
            return verify(self._name, fast, plain, probes, self._dtype, needed=needed)

    @cached_property
    def _in_float64(self) -> nn.Module:
        return self._adapt(converted(copied(self.copy), torch.float64), torch.float64)

    def _results(
        self, copy: nn.Module, run: Run, probe: Probe, trial: Trial, is_ours: bool = False
    ) -> Quantities:
        def fresh(x: Tensor) -> Tensor:
            """The packages write to their arguments."""
            value = trial.rattled(x) if any(x is each for each in probe.positions) else x.detach()
            widens = trial.dtype != self._dtype and x.is_floating_point()
            value = value.to(trial.dtype if widens else x.dtype, copy=True)
            return value.requires_grad_(x.requires_grad)

        weights = {name: x for name, x in trainable(copy).items() if x.numel() and copy.training}
        outputs = run(copy, mapped(probe.arguments, fresh))
        forces = [name for name in outputs if name == "forces" or name.startswith(SLOPE)]
        with isolated_backward():
            return with_gradients(outputs, weights, forces, as_in_training=is_ours)


def mapped(arguments: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """A deep copy with each tensor changed. That reaches into any class of container."""

    class Changed(TorchFunctionMode):
        def __torch_function__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            return change(args[0]) if func is Tensor.__deepcopy__ else func(*args, **(kwargs or {}))

    with Changed():
        return deepcopy(arguments)
