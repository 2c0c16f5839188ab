"""A new graph against eager autograd, before any of its results is handed out."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from forcebench.compiler.graph import CompiledGraph
from forcebench.compiler.inputs import Inputs
from forcebench.compiler.trace import output_names
from forcebench.core.batch import TENSOR_FIELDS, Batch
from forcebench.core.derivatives import Outputs
from forcebench.errors import WrongDerivative
from forcebench.kernels.lookup import tables_in
from forcebench.verify.comparison import Quantities
from forcebench.verify.driver import verify
from forcebench.verify.probes import Trial, cut_down, loss_on, with_gradients
from forcebench.verify.verdict import Verdict
from forcebench.verify.weights import move

# Eager autograd needs more memory than the graph, so a larger batch is cut down to this.
MOST_EDGES = 20_000


def small_part(inputs: Inputs, batch: Batch) -> Inputs:
    """Of the same kind, if there is such a part."""
    if len(batch.shifts) <= MOST_EDGES:
        return inputs
    smaller = cut_down(batch, MOST_EDGES).ready_for(inputs.model)
    for module, topology in smaller._topologies.items():
        topology.update(tables_in(batch._topologies.get(module, {})))
    part = Inputs.under(inputs.guard, smaller, inputs.kernels)
    return part if part and part.kind() == inputs.kind() else inputs


def check_graph(graph: CompiledGraph, inputs: Inputs, stress: bool) -> Verdict:
    """Raises `WrongDerivative`. The model's state stays as it was."""
    batch, names = inputs.batch(inputs.tensors), output_names(stress, inputs.model)
    # A graph for one atom or for no edges serves only batches that feel no force.
    forceless = len(batch.numbers) == 1 or not len(batch.shifts)
    if not forceless and len(batch.numbers) == len(batch.cell):
        return Verdict(
            doubt="an atom alone in its cell feels no force, so only rounding would show"
        )
    slots: dict[str, int] = {}
    for slot in inputs.differentiated:  # the tables of two modules have the same names
        slots[f"{name} ({slot})" if (name := inputs.names[slot]) in slots else name] = slot
    results = partial(_results, names, slots, forceless)

    def eager(probe: Inputs, trial: Trial) -> Quantities:
        found = results(lambda given: given.evaluate(given.tensors, stress), probe, trial)
        graph.reached = {
            name: {slot for leaf, slot in slots.items() if f"{loss_on(name)}/{leaf}" in found}
            for name in names
        }
        return found

    # A user's model need not run in float64, nor survive a copy.
    sides, needed = (partial(results, graph), eager), [] if forceless else ["forces"]
    dtype = batch.positions.dtype
    verdict = verify("first use", *sides, [inputs], dtype, needed=needed, in_float64=False)
    if verdict.reason:
        raise WrongDerivative(
            f"the compiled model disagrees with eager autograd in {verdict.reason}. Look for code "
            'that acts otherwise in a trace, or for a custom op; strategy="eager" is not affected'
        )
    return verdict


def _results(
    names: list[str],
    slots: dict[str, int],
    forceless: bool,
    run: Callable[[Inputs], Outputs],
    inputs: Inputs,
    trial: Trial,
) -> Quantities:
    # Copies, because a norm updates its running statistics.
    tensors = [x.detach().clone() for x in inputs.tensors]
    place = len(inputs.state) + TENSOR_FIELDS.index("positions")
    tensors[place] = trial.rattled(tensors[place])
    owned = zip(inputs.owned, inputs.ties, strict=True)
    move({inputs.state[n]: tensors[n] for x, n in owned if isinstance(x, torch.nn.Parameter)})
    leaves = {name: tensors[slot].requires_grad_() for name, slot in slots.items()}
    with torch.set_grad_enabled(bool(leaves)):
        outputs = run(replace(inputs, tensors=tensors))
        results = with_gradients({name: outputs[name] for name in names}, leaves, alone=names)
    # Forces that must vanish hold only rounding, of which nothing but a NaN counts.
    return {k: 0 * x if forceless and k.startswith("forces") else x for k, x in results.items()}
