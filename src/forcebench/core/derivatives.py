"""Forces and stress from an energy: the definitions that every strategy shares."""

from collections.abc import Callable

import torch
from torch import Tensor

from forcebench.core.batch import Batch
from forcebench.errors import InputError, Unsupported

Outputs = dict[str, Tensor]
Model = Callable[[Batch], Tensor | Outputs]


def strained(batch: Batch, positions: Tensor, strain: Tensor | None) -> Batch:
    """The batch at `positions`, with each structure deformed by its own (3, 3) strain."""
    if strain is None:
        return batch.moved(positions)
    strain = (strain + strain.mT) / 2
    positions = positions + (positions[:, :, None] * strain[batch.structure]).sum(1)
    return batch.moved(positions, batch.cell + batch.cell @ strain)


def outputs_from_gradients(batch: Batch, energy: Tensor, *gradients: Tensor) -> Outputs:
    """Named outputs from the energy's gradient in the positions and, if given, the strain."""
    outputs = {"energy": energy, "forces": -gradients[0]}
    if len(gradients) > 1:
        a, b, c = batch.cell.unbind(1)
        volume = (a * torch.linalg.cross(b, c)).sum(-1).abs()
        has_volume = batch.pbc.any(1) & (volume > 0)
        per_volume = has_volume / torch.where(has_volume, volume, 1.0)
        outputs["stress"] = gradients[1] * per_volume[:, None, None]
    return outputs


def checked_energy(energy: Tensor, batch: Batch) -> Tensor:
    if energy.shape != batch.cell.shape[:1]:
        raise InputError(
            f"the model must return one energy per structure, shape ({len(batch.cell)},), "
            f"but returned shape {tuple(energy.shape)}"
        )
    return energy


def refuse_third_derivative() -> None:
    """For a backward pass that autograd cannot see into, and so could not differentiate."""
    if torch.is_grad_enabled():
        raise Unsupported(
            "a compiled model has two derivatives: drop create_graph=True from the backward "
            "pass through its forces, or use the eager or custom_op strategy for a third"
        )


def refuse_autocast(batch: Batch, what: str) -> None:
    if torch.is_autocast_enabled(device := batch.positions.device.type):
        raise Unsupported(
            f"{what} do not follow torch.autocast: call the model under "
            f'torch.autocast("{device}", enabled=False), or use strategy="eager"'
        )


def _gradients(
    energy: Tensor, variables: list[Tensor], batch: Batch, differentiable: bool
) -> tuple[Tensor, ...]:
    """A missing gradient is zero only where no atom has a neighbour. Elsewhere it is a fault."""
    alone = bool(batch.edges.shape[1] == 0)
    if alone and not energy.requires_grad:
        return tuple(map(torch.zeros_like, variables))
    return torch.autograd.grad(
        energy.sum(), variables, create_graph=differentiable, materialize_grads=alone
    )


def by_autograd(model: Model, batch: Batch, stress: bool) -> Outputs:
    """Energy, forces and stress. They can be differentiated again unless grad mode is off."""
    differentiable = torch.is_grad_enabled()
    with torch.enable_grad():
        positions = batch.positions
        if not positions.requires_grad:
            positions = positions.detach().requires_grad_()
        strain = torch.zeros_like(batch.cell, requires_grad=True) if stress else None
        result = model(strained(batch, positions, strain))
        result = {"energy": result} if isinstance(result, Tensor) else result
        if "forces" not in result:
            variables = [positions] if strain is None else [positions, strain]
            energy = checked_energy(result["energy"], batch)
            gradients = _gradients(energy, variables, batch, differentiable)
            result = result | outputs_from_gradients(batch, energy, *gradients)
    if stress and "stress" not in result:
        raise Unsupported("the model differentiates itself and returns no stress")
    return result if differentiable else {name: value.detach() for name, value in result.items()}
