"""Each atom's virial, as deepmd-kit shares out the total."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from forcebench._torch.views import functional_view
from forcebench.core.batch import Batch
from forcebench.core.derivatives import Outputs
from forcebench.integrations.common.adapter import Arguments
from forcebench.integrations.common.recomputed import with_recomputed_graph
from forcebench.models.deepmd import DeepPot


def atomic_virials(native: Any, batch: Batch) -> Outputs:
    """Atom j gets the sum over i of dE_i/dx_j times x_i - x_j, from each of its images.

    The `batch` has its shifts in Å, so their gradient is that of each edge's vector.
    """
    topology, positions = batch.topology(native), batch.positions.detach()
    if is_local := isinstance(native, DeepPot):
        topology = topology | native.directed_rows(batch)
    centre, neighbour = (topology[end].flatten() for end in ("centre", "neighbour"))
    shifts = topology["shifts"].detach().requires_grad_()
    with torch.enable_grad():
        energies = native.learnt_energies(batch.moved(positions), topology | {"shifts": shifts})

    def slopes(weights: Tensor) -> Tensor:
        return torch.autograd.grad(energies, shifts, weights, retain_graph=True)[0].view(-1, 3)

    gradients = slopes(torch.ones_like(energies))[:, :, None]
    vectors = positions[neighbour] - positions[centre] + shifts.detach().view(-1, 3)
    virials = positions.new_zeros(len(positions), 3, 3)
    virials.index_add_(0, neighbour, gradients * vectors[:, None], alpha=-1)
    if not is_local:  # an edge also moves the energies of other atoms than its centre
        others = torch.stack([slopes(axis) for axis in positions.T], 2)
        others -= gradients * positions[centre, None]
        virials.index_add_(0, neighbour, others).index_add_(0, centre, others, alpha=-1)
    return {"atom_virial": virials}


def with_upstream_gradient(values: Tensor, model: nn.Module, call: Arguments) -> Tensor:
    """Upstream detaches a part of them, so only its own graph gives the gradient that it would."""
    weights, training = list(model.parameters()), model.training

    def compute(inputs: Sequence[Tensor]) -> Outputs:
        view = functional_view(model, dict(zip(map(id, weights), inputs[1:], strict=True)))
        return view.train(training).forward(**call | {"coord": inputs[0]})

    inputs = [call["coord"], *weights]
    return with_recomputed_graph({"atom_virial": values}, compute, inputs)["atom_virial"]
