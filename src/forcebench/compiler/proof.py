"""A new graph against eager autograd, before any of its results is handed out."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from forcebench.compiler.graph import CompiledGraph
from forcebench.compiler.inputs import Inputs, random_state_kept
from forcebench.core.batch import TENSOR_FIELDS, Batch
from forcebench.core.derivatives import Outputs
from forcebench.errors import WrongDerivative
from forcebench.kernels.lookup import tables_in
from forcebench.verify import tolerances
from forcebench.verify.comparison import by_quantity, largest, relative_errors
from forcebench.verify.rounding import beyond_rounding
from forcebench.verify.verdict import Verdict, doubt_about
from forcebench.verify.weights import random_direction

# Eager autograd needs more memory than the graph, so a larger batch is cut down to this.
MOST_EDGES = 20_000
_RATTLE = 0.02  # Å; the forces on a symmetric structure are only rounding
_WEIGHT_STEP = 0.02  # relative; behind a layer of zeros, every gradient would be zero


def small_part(inputs: Inputs, batch: Batch) -> Inputs:
    """Of the same kind, if there is such a part."""
    if len(batch.shifts) <= MOST_EDGES:
        return inputs
    smaller = _cut_down(batch).indexed(inputs.model)
    for module, topology in smaller._topologies.items():
        topology.update(tables_in(batch._topologies.get(module, {})))
    part = Inputs.under(inputs.guard, smaller, inputs.kernels)
    return part if part and part.kind() == inputs.kind() else inputs


def prove(graph: CompiledGraph, inputs: Inputs, stress: bool) -> Verdict:
    """Raises `WrongDerivative`. The model's state and the random generators stay as they were."""
    # Rounding can put one of a million ReLUs on the other side of its kink, but hardly twice.
    for rattle in (_RATTLE, -_RATTLE):
        if not (verdict := _verdict(graph, inputs, stress, rattle)).reason:
            return verdict
    raise WrongDerivative(
        f"the compiled model disagrees with eager autograd in {verdict.reason}. Look for code that "
        'acts otherwise in a trace, or for a custom op; strategy="eager" is not affected'
    )


def _verdict(graph: CompiledGraph, inputs: Inputs, stress: bool, rattle: float) -> Verdict:
    batch = inputs.batch(inputs.tensors)
    dtype = batch.positions.dtype
    precision, eps = dtype if dtype == torch.float64 else torch.float32, torch.finfo(dtype).eps

    def eager(given: Inputs) -> Outputs:
        return given.evaluate(given.tensors, stress)

    reached: dict[str, set[int]] = {}
    expected = {
        key: x.cpu().double() for key, x in _results(eager, inputs, rattle, reached).items()
    }
    # A graph for one atom or for no edges serves only batches that feel no force.
    forceless = len(batch.numbers) == 1 or not len(batch.shifts)
    if not forceless and len(batch.numbers) == len(batch.cell):
        return Verdict(
            doubt="an atom alone in its cell feels no force, so only rounding would show"
        )
    if doubt := doubt_about(expected, [] if forceless else ["forces"]):
        return Verdict(doubt=doubt)

    def errors_of(found: Outputs) -> dict[str, float]:
        errors = relative_errors(found, expected, precision, tolerances.ROUNDING * eps)
        errors = beyond_rounding(errors, expected) if dtype == torch.float64 else errors
        return {key: e for key, e in errors.items() if not (forceless and key.startswith("forces"))}

    def judged(eager_errors: dict[str, float]) -> Verdict:
        limits = {
            q: tolerances.tolerance(q, dtype, e) for q, e in by_quantity(eager_errors).items()
        }
        (verdict := Verdict(tolerances=limits)).add("first use", errors)
        return verdict

    graph.reached = reached
    errors = errors_of(_results(graph, inputs, rattle))
    if (verdict := judged(dict.fromkeys(errors, 0.0))).ok:
        return verdict
    # How far eager itself moves under a change in the positions' last digits.
    nudge = 8 * eps * max(1, largest(batch.positions))
    return judged(errors_of(_results(eager, inputs, rattle + nudge)))


def _results(
    run: Callable[[Inputs], Outputs],
    inputs: Inputs,
    rattle: float,
    reached: dict[str, set[int]] | None = None,
) -> Outputs:
    """The outputs, and the gradients of a random loss on each alone.

    `reached` gets the slots that each output has a gradient for, be it zero.
    """
    generator = torch.Generator().manual_seed(0)

    def noise(like: Tensor) -> Tensor:
        return torch.randn(like.shape, generator=generator, dtype=torch.float64).to(like)

    # Copies, because a norm updates its running statistics.
    tensors = [x.detach().clone() for x in inputs.tensors]
    positions = tensors[len(inputs.state) + TENSOR_FIELDS.index("positions")]
    positions += rattle * noise(positions)
    weights = {
        inputs.state[slot]: tensors[slot]
        for own, slot in zip(inputs.owned, inputs.ties, strict=True)
        if isinstance(own, torch.nn.Parameter) and own.is_floating_point()
    }
    for name, direction in random_direction(weights, 0).items():
        weights[name] += _WEIGHT_STEP * direction
    leaves = [tensors[slot].requires_grad_() for slot in inputs.differentiated]
    with torch.set_grad_enabled(bool(leaves)), random_state_kept(inputs.device):
        outputs = run(replace(inputs, tensors=tensors))
        names = [name for name in ("energy", "forces", "stress") if name in outputs]
        terms = {name: (outputs[name] * noise(outputs[name])).sum() for name in names}
    results: Outputs = {name: outputs[name].detach() for name in names}
    for name, term in terms.items():
        if term.requires_grad:
            gradients = torch.autograd.grad(term, leaves, retain_graph=True, allow_unused=True)
            for slot, gradient in zip(inputs.differentiated, gradients, strict=True):
                if gradient is not None and reached is not None:
                    reached.setdefault(name, set()).add(slot)
                dense = torch.zeros_like(tensors[slot]) if gradient is None else gradient.to_dense()
                results[f"{name}_loss_gradients/{inputs.names[slot]}"] = dense
    return results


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
