"""A new graph against eager autograd, before any of its results is handed out."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace

import torch
from torch import Tensor

from forcebench.batch import TENSOR_FIELDS, Batch
from forcebench.compiler.graph import CompiledGraph
from forcebench.compiler.inputs import Inputs
from forcebench.derivatives import Outputs
from forcebench.errors import WrongDerivative
from forcebench.gate import tolerances
from forcebench.gate.comparison import by_quantity, largest, relative_errors
from forcebench.gate.verdict import Verdict
from forcebench.gate.weights import random_direction

# Eager autograd needs more memory than the graph, so a larger batch is cut down to this.
MOST_EDGES = 20_000
_RATTLE = 0.02  # Å; the forces on a symmetric structure are only rounding
_WEIGHT_STEP = 0.02  # relative; behind a layer of zeros, every gradient would be zero
_ROUNDING = 100  # last digits
_WIDEST = 0.02  # however badly a model is conditioned


def prove(graph: CompiledGraph, inputs: Inputs, batch: Batch, stress: bool) -> None:
    """Raises `WrongDerivative`. The model's state and the random generators stay as they were."""
    if len(batch.shifts) > MOST_EDGES:
        smaller = Inputs.gather(inputs.model, _cut_down(batch).indexed(inputs.model))
        inputs = smaller if smaller.kind() == inputs.kind() and graph.fits(smaller) else inputs
    # Rounding can put one of a million ReLUs on the other side of its kink, but hardly twice.
    if _fault(graph, inputs, batch, stress, _RATTLE) and (
        fault := _fault(graph, inputs, batch, stress, -_RATTLE)
    ):
        raise WrongDerivative(
            f"the compiled model disagrees with eager autograd in {fault}. Look for code that "
            'acts otherwise in a trace, or for a custom op; strategy="eager" is not affected'
        )


def _fault(
    graph: CompiledGraph, inputs: Inputs, batch: Batch, stress: bool, rattle: float
) -> str | None:
    dtype = batch.positions.dtype
    precision = dtype if dtype == torch.float64 else torch.float32

    def eager(given: Inputs) -> Outputs:
        return given.evaluate(given.tensors, stress)

    expected = {key: x.cpu().double() for key, x in _results(eager, inputs, rattle).items()}
    # Where the model itself gives NaN, the graph may too.
    expected = {key: x for key, x in expected.items() if x.isfinite().all()}
    if not {"energy", "forces"} <= expected.keys():
        return None
    rounding = _ROUNDING * torch.finfo(dtype).eps
    # An atom alone in its cell feels no force, however it is moved, and only rounding would show.
    alone = len(batch.numbers) == len(batch.cell)

    def errors_of(found: Outputs) -> dict[str, float]:
        errors = relative_errors(found, expected, precision, rounding)
        return {key: e for key, e in errors.items() if not (alone and key.startswith("forces"))}

    errors = errors_of(_results(graph, inputs, rattle))
    limits = {name: tolerances.tolerance(name, precision, 0, 1) for name in by_quantity(errors)}
    if not all(error <= limits[name] for name, error in by_quantity(errors).items()):
        # How far eager itself moves under a change in the positions' last digits.
        nudge = 8 * torch.finfo(dtype).eps * max(1, largest(batch.positions))
        for name, noise in by_quantity(errors_of(_results(eager, inputs, rattle + nudge))).items():
            widened = min(tolerances.FLOAT32_TIMES_EAGER * noise, max(_WIDEST, rounding))
            limits[name] = max(limits[name], widened)
    verdict = Verdict(tolerances=limits)
    verdict.add("first use", errors)
    return verdict.reason


def _results(run: Callable[[Inputs], Outputs], inputs: Inputs, rattle: float) -> Outputs:
    """The outputs, and the gradients of a random loss on each alone."""
    generator = torch.Generator().manual_seed(0)

    def noise(like: Tensor) -> Tensor:
        return torch.randn(like.shape, generator=generator, dtype=torch.float64).to(like)

    # Copies, because a norm updates its running statistics.
    tensors = [x.detach().clone() for x in inputs.tensors]
    positions = tensors[len(inputs.state) + TENSOR_FIELDS.index("positions")]
    positions += rattle * noise(positions)
    weights = {
        name: tensors[inputs.state.index(name)] for name, _ in inputs.model.named_parameters()
    }
    for name, direction in random_direction(weights, 0).items():
        weights[name] += _WEIGHT_STEP * direction
    leaves = [tensors[slot].requires_grad_() for slot in inputs.differentiated]
    with torch.set_grad_enabled(bool(leaves)), _random_state_kept(inputs.device):
        outputs = run(replace(inputs, tensors=tensors))
        names = [name for name in ("energy", "forces", "stress") if name in outputs]
        terms = {name: (outputs[name] * noise(outputs[name])).sum() for name in names}
    results: Outputs = {name: outputs[name].detach() for name in names}
    for name, term in terms.items():
        if term.requires_grad:
            gradients = torch.autograd.grad(term, leaves, retain_graph=True, materialize_grads=True)
            for slot, gradient in zip(inputs.differentiated, gradients, strict=True):
                results[f"{name}_loss_gradients/{inputs.names[slot]}"] = gradient
    return results


def _random_state_kept(device: torch.device) -> AbstractContextManager[None]:
    return torch.random.fork_rng(devices=[device] if device.type == "cuda" else [])


def _cut_down(batch: Batch) -> Batch:
    """The first atoms of each structure."""
    places = torch.arange(len(batch.numbers), device=batch.numbers.device)
    starts = places.new_zeros(len(batch.cell))
    starts.scatter_reduce_(0, batch.structure, places, "amin", include_self=False)
    rank = places - starts[batch.structure]
    needed = rank[batch.edges].amax(0)
    last = needed.kthvalue(MOST_EDGES).values
    atoms, edges = rank <= last, needed <= last
    return replace(
        batch,
        **{name: getattr(batch, name)[atoms] for name in ("numbers", "structure", "positions")},
        edges=(atoms.cumsum(0) - 1)[batch.edges[:, edges]],
        shifts=batch.shifts[edges],
    )
