"""The whole Hessian of the energy in the positions, from products on one graph."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import torch
from ase import Atoms
from torch import Tensor, nn

from forcebench._torch.views import separate_view
from forcebench.core.batch import Batch
from forcebench.core.declared import cutoff_of, first_tensor, plain_model
from forcebench.core.progress import counted, say
from forcebench.errors import InputError
from forcebench.kernels.fusable import hot_spots
from forcebench.preparing import prepare
from forcebench.preparing.hessian_check import checked_product, differentiable_forces, times_hessian
from forcebench.strategies import load_strategy
from forcebench.strategies.auto import Work, ranked
from forcebench.verify.comparison import relative_errors
from forcebench.verify.tolerances import tolerance

# Copies of a small structure are laid side by side up to this many edges, and each gives a row.
# Beyond it, a product's time is its arithmetic and no longer its calls.
_EDGES_AT_ONCE = 4000


def hessian(model: nn.Module, atoms: Atoms, strategy: str = "auto") -> Tensor:
    """(3N, 3N) in eV/Å², with x, y and z of each atom in turn. Periodic images move along.

    Raises `Unsupported` unless its product with a random direction is the slope of the forces.
    """
    if not isinstance(atoms, Atoms):
        raise InputError(f"atoms must be one ase.Atoms, not {type(atoms).__name__}")
    like = first_tensor(model := plain_model(model))
    if strategy == "auto":
        strategy = ranked(Work(like, higher=True), bool(hot_spots(model)), has_tables=False)[0]
        say(f"auto takes the Hessian of {type(model).__name__} by {strategy}")
    fast = prepare(model, strategy)
    if any(module.training for module in model.modules()):  # spares its running statistics
        fast = prepare(model := separate_view(model, model.buffers()), strategy)
    batch = Batch.from_atoms(atoms, cutoff_of(model), like.dtype, like.device).ready_for(model)
    generator = torch.Generator().manual_seed(0)
    direction = torch.randn(batch.positions.shape, generator=generator, device="cpu").to(like)
    # A graph is checked against autograd, and one for a single structure would be built in vain.
    uncompiled = prepare(model, "custom_op" if load_strategy(strategy).kernels else "eager")
    product = checked_product(uncompiled, batch, direction)

    if (copies := _copies(batch)) > 1:
        # A model may take one structure only, or let several see each other, as a batch norm does.
        with suppress(InputError, RuntimeError, IndexError):
            matrix = _matrix(fast, batch, copies)
            found = (direction.flatten() @ matrix).view_as(direction)
            error = relative_errors({"hvp": found}, {"hvp": product}, like.dtype)["hvp"]
            if error <= tolerance("hvp", like.dtype):
                return matrix
    return _matrix(fast, batch, 1)


def row_blocks(fast: nn.Module, batch: Batch, copies: int | None = None) -> Iterator[Tensor]:
    """The Hessian's rows in order, `copies` at a time, unchecked. `fast` is a prepared model."""
    size, copies = batch.positions.numel(), copies or _copies(batch)
    positions, forces = differentiable_forces(fast, _side_by_side(batch, copies))
    for start in range(0, size, copies):
        directions = positions.new_zeros(copies, size)
        directions.diagonal(start).fill_(1)
        rows = times_hessian(directions.view_as(forces), positions, forces)
        yield rows.reshape(copies, size)[: size - start]


def _matrix(fast: nn.Module, batch: Batch, copies: int) -> Tensor:
    total = -(-batch.positions.numel() // copies)
    return torch.cat(list(counted("Hessian", row_blocks(fast, batch, copies), total)))


def _copies(batch: Batch) -> int:
    return max(1, min(batch.positions.numel(), _EDGES_AT_ONCE // max(1, batch.edges.shape[1])))


def _side_by_side(batch: Batch, copies: int) -> Batch:
    if copies == 1:
        return batch
    same = ("numbers", "positions", "cell", "pbc", "shifts")
    return replace(
        batch,
        info=batch.info * copies,
        structure=torch.cat([batch.structure + n * len(batch.cell) for n in range(copies)]),
        edges=torch.cat([batch.edges + n * len(batch.numbers) for n in range(copies)], 1),
        **{name: torch.cat([getattr(batch, name)] * copies) for name in same},  # type: ignore[arg-type]
    )
