"""The whole Hessian of the energy in the positions, from products on one graph."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from ase import Atoms
from torch import Tensor, nn

from forcebench.core.batch import Batch
from forcebench.core.declared import cutoff_of, first_tensor
from forcebench.errors import InputError, Unsupported
from forcebench.preparing import prepare

# Copies of a small structure are laid side by side up to this many edges, and each gives a row.
# Beyond it, a product's time is its arithmetic and no longer its calls.
_EDGES_AT_ONCE = 4000


def hessian(model: nn.Module, atoms: Atoms, strategy: str = "custom_op") -> Tensor:
    """(3N, 3N) in eV/Å², with x, y and z of each atom in turn. Periodic images move along."""
    # Not at the top: a worker in a package's environment needs `row_blocks`, and has no rich.
    from rich.console import Console
    from rich.progress import track

    if not isinstance(atoms, Atoms):
        raise InputError(f"atoms must be one ase.Atoms, not {type(atoms).__name__}")
    fast, like = prepare(model, strategy), first_tensor(model)
    batch = Batch.from_atoms(atoms, cutoff_of(model), like.dtype).to(like.device)
    console = Console(stderr=True)
    blocks = row_blocks(fast, batch)
    total = -(-3 * len(atoms) // _copies(batch))
    shown = track(
        blocks, "Hessian", total, console=console, transient=True, disable=not console.is_terminal
    )
    return torch.cat(list(shown))


def row_blocks(fast: nn.Module, batch: Batch) -> Iterator[Tensor]:
    """The Hessian's rows in order, some at a time. `fast` is a prepared model."""
    size, copies = batch.positions.numel(), _copies(batch)
    tiled = _side_by_side(batch, copies)
    positions = tiled.positions.detach().requires_grad_()
    with torch.enable_grad():
        forces = fast(tiled.moved(positions))["forces"]
    if not forces.requires_grad:
        if batch.edges.numel():
            raise Unsupported("the model's forces cannot be differentiated: try model.train()")
        yield positions.new_zeros(size, size)
        return
    for start in range(0, size, copies):
        directions = positions.new_zeros(copies, size)
        directions.diagonal(start).fill_(-1)
        (rows,) = torch.autograd.grad(
            forces, positions, directions.view_as(forces), retain_graph=True, materialize_grads=True
        )
        yield rows.reshape(copies, size)[: size - start]


def _copies(batch: Batch) -> int:
    return max(1, min(batch.positions.numel(), _EDGES_AT_ONCE // max(1, batch.edges.shape[1])))


def _side_by_side(batch: Batch, copies: int) -> Batch:
    if copies == 1:
        return batch
    same = ("numbers", "positions", "cell", "pbc", "shifts")
    return replace(
        batch,
        structure=torch.cat([batch.structure + n * len(batch.cell) for n in range(copies)]),
        edges=torch.cat([batch.edges + n * len(batch.numbers) for n in range(copies)], 1),
        **{name: torch.cat([getattr(batch, name)] * copies) for name in same},  # type: ignore[arg-type]
    )
