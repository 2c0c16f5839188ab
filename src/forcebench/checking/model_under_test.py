"""The model under check: its copies, the precision at which it is judged, and what is known."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial

import torch
from torch import nn

from forcebench._torch.isolation import isolated
from forcebench.checking.adapters import AtomsModel, CalculatorModel
from forcebench.checking.caches import emptied
from forcebench.checking.evaluation import called, copied, evaluate, outputs_of
from forcebench.checking.judging import record
from forcebench.checking.report import Report
from forcebench.checking.structures import ProbeStructures
from forcebench.checking.suspects import Suspects
from forcebench.core.batch import TENSOR_FIELDS, Batch
from forcebench.core.declared import is_long_range
from forcebench.core.frames import Frame
from forcebench.preparing import prepare
from forcebench.verify.comparison import Quantities, magnitudes, relative_errors
from forcebench.verify.copies import Copies
from forcebench.verify.tolerances import tolerance
from forcebench.verify.weights import Weights, assign

# A model with more weights than this is spared the second derivatives of the larger probes.
_HEAVY = 100_000


class ModelUnderTest:
    def __init__(self, model: nn.Module, probes: ProbeStructures, report: Report) -> None:
        self.copies, self.probes, self.report = Copies(model), probes, report
        self.takes_batches = not isinstance(model, AtomsModel)
        self.is_calculator = isinstance(model, CalculatorModel)
        self.knows_cutoff = not isinstance(model, CalculatorModel) or model.knows_cutoff
        self.is_local = not is_long_range(model)
        self.is_heavy = sum(weight.numel() for weight in model.parameters()) > _HEAVY
        # The reference: the dtype of its inputs, and the one to which its results are good.
        self.dtype = self.precision = torch.float64
        self.roughness: dict[str, float] = {}
        self.stress = True
        self.caches: list[str] = []  # filled by the user's calls; each copy starts without them
        self.ordinary: list[Frame] = []  # the first probe that the model can run
        self.first: Quantities = {}  # the derivatives that set the scale of each quantity
        self.sound: dict[str, list[Frame]] = {}  # the probes that gave finite numbers
        self._batches: dict[tuple[Frame, ...], Batch] = {}
        self._displacing = [probes.crystal(1)]
        self._known: dict[object, Quantities] = {}
        self._suspects: dict[torch.dtype, Suspects] = {}

    @property
    def typical(self) -> dict[str, float]:
        return magnitudes(self.first)

    def model(self, dtype: torch.dtype | None = None) -> nn.Module:
        dtype = dtype or self.dtype
        is_exact = dtype == self.precision == torch.float64
        keep = dtype == self.copies.dtype and not is_exact
        return emptied(self.copies.as_given() if keep else self.copies.new(dtype), self.caches)

    def draws_random_numbers(self) -> bool:
        with isolated() as has_drawn:
            for frames in self.probes.for_derivatives(self.is_local).values():
                with suppress(Exception):  # the probes say what is wrong
                    called(self.copies.as_given(), self.batch(frames, self.copies.dtype))
                    break
            return has_drawn()

    def new(self, dtype: torch.dtype | None = None, weights: Weights | None = None) -> nn.Module:
        assign(model := self.model(dtype), weights or {})
        return prepare(model, "eager", stress=self.stress)

    @cached_property
    def used(self) -> nn.Module:
        """One copy for many calls, where state that it keeps cannot mislead."""
        return self.new()

    def batch(self, frames: list[Frame], dtype: torch.dtype | None = None) -> Batch:
        if (key := tuple(frames)) not in self._batches:
            self._batches[key] = Batch.from_atoms(
                frames, self.probes.cutoff, torch.float64
            ).on_fixed_list()
        return copied(self._batches[key]).to(dtype or self.dtype)

    def outputs(self, frames: list[Frame], fast: nn.Module | None = None) -> Quantities:
        with torch.no_grad():
            return outputs_of(fast or self.new(), self.batch(frames))

    def expected(
        self, batch: Batch, dtype: torch.dtype, full: bool, weights: Weights | None = None
    ) -> Quantities:
        """From new copies: the outputs, and if `full` their derivatives. None is computed twice."""
        tensors = [*(getattr(batch, name).double() for name in TENSOR_FIELDS)]
        tensors += (weights or {}).values()
        key = dtype, hash(tuple(tensor.detach().numpy().tobytes() for tensor in tensors))
        if known := self._known.get((key, True)) or self._known.get((key, full)):
            return known
        new, inputs = partial(self.new, dtype, weights), copied(batch).to(dtype)
        # State outside the model is shared by its copies. A call of another size displaces it.
        with suppress(Exception):
            self.outputs(self._displacing, self.used)
        with torch.set_grad_enabled(full):
            found = self.derivatives(new, inputs) if full else outputs_of(new(), inputs)
        return self._known.setdefault((key, full), found)

    def derivatives(
        self, module: Callable[[], nn.Module], batch: Batch, between: Callable[[], object] = str
    ) -> Quantities:
        return evaluate(module, batch, self.takes_batches, between)

    def suspects(self, dtype: torch.dtype | None = None) -> Suspects:
        dtype = dtype or self.dtype
        if dtype not in self._suspects:
            fast, batch = self.new(dtype), self.batch(self.ordinary, dtype)
            claimed = dtype if self.precision == torch.float64 else self.precision
            self._suspects[dtype] = Suspects(lambda: called(fast, batch), claimed)
        return self._suspects[dtype]

    def limit(self, quantity: str) -> float:
        """For two results of the reference that should be equal."""
        rough = self.roughness.get(quantity, self.roughness.get("forces", 0.0))
        return tolerance(quantity, self.precision, rough)

    def equal(
        self, probe: str, found: Quantities, expected: Quantities, cause: str, least: float = 0.0
    ) -> bool:
        errors = relative_errors(found, expected, self.precision, typical=self.typical)
        return record(
            self.report,
            probe,
            {key: errors[key] for key in found},
            lambda quantity: max(self.limit(quantity), least),
            lambda quantity, error: self.suspects().blame(cause, error),
        )
