"""How a probe is cut from a batch and rattled, and which loss is taken on its outputs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge

from forcebench.core.batch import Batch
from forcebench.core.derivatives import Outputs
from forcebench.verify.comparison import WHOLE_LOSS, Quantities, largest

RATTLE = 0.02  # Å; the forces on a symmetric structure are only rounding
# Enough for every path of a model, and few enough that a package's own step is short.
_FEW_STRUCTURES, _FEW_ATOMS = 2, 12


def noise(shape: Sequence[int]) -> Tensor:
    """The same on every device, and not drawn from the process's generator."""
    generator = torch.Generator().manual_seed(0)
    return torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu")


@dataclass(frozen=True)
class Trial:
    """How a side runs a probe. `nudged` changes the positions' last digits, to show rounding."""

    dtype: torch.dtype
    rattle: float = RATTLE
    nudged: bool = False

    def rattled(self, positions: Tensor) -> Tensor:
        """In their own dtype, so that both sides get the very same numbers."""
        positions, size = positions.detach(), self.rattle
        if self.nudged:
            size += 8 * torch.finfo(positions.dtype).eps * max(1, largest(positions))
        return positions + size * noise(positions.shape).to(positions)

    def of(self, batch: Batch) -> Batch:
        return batch.on_fixed_list().moved(self.rattled(batch.positions)).to(self.dtype)


def with_gradients(
    outputs: Outputs,
    leaves: Mapping[str, Tensor],
    alone: Collection[str] = ("forces",),
    as_in_training: bool = False,
) -> Quantities:
    """The outputs, and the gradients of a random loss: on each of `alone`, and on all the rest.

    No `.grad` is touched, and a gradient that is None is left out. `as_in_training` computes those
    of all other leaves too, as `backward()` does, and so takes the kernels that a trainer will.
    """
    losses: dict[str, Tensor] = {}
    for name, x in outputs.items():
        if leaves and x.requires_grad:
            # No output is so large that it hides the others.
            term = (x * noise(x.shape).to(x)).sum() / max(1, x.numel()) ** 0.5
            loss = loss_on(name) if name in alone else WHOLE_LOSS
            losses[loss] = losses.get(loss, 0) + term
    results = dict(outputs)
    for loss, value in losses.items():
        inputs: list[Any] = [*leaves.values(), *(_leaves_of(value) if as_in_training else ())]
        found = torch.autograd.grad(value, inputs, retain_graph=True, allow_unused=True)
        pairs = zip(leaves, found, strict=False)
        results |= {f"{loss}/{name}": x.to_dense() for name, x in pairs if x is not None}
    return results


def _leaves_of(value: Tensor) -> list[GradientEdge]:
    nodes, seen = [value.grad_fn], set[object]()
    for node in nodes:
        for below, _ in node.next_functions if node else ():
            if below not in seen:
                seen.add(below)
                nodes.append(below)
    return [GradientEdge(node, 0) for node in nodes if node and hasattr(node, "variable")]


def loss_on(output: str) -> str:
    return f"{output}_loss_gradients"


def few_atoms(positions: Tensor, structure: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A knot of atoms from each of the largest structures: atoms, structures, new `structure`."""
    structures = structure.bincount().argsort(descending=True, stable=True)[:_FEW_STRUCTURES]
    is_inner = _ranks(positions, structure) < _FEW_ATOMS
    renumbered, atoms = ((structure == structures[:, None]) & is_inner).nonzero().unbind(1)
    return atoms.contiguous(), structures, renumbered.contiguous()


def cut_down(batch: Batch, edges: int) -> Batch:
    """A knot of atoms from every structure, with about this many edges in all."""
    ranks = _ranks(batch.positions, batch.structure)
    needed = ranks[batch.edges].amax(0)
    last = needed.kthvalue(edges).values
    atoms, kept = ranks <= last, needed <= last
    return replace(
        batch,
        **{name: getattr(batch, name)[atoms] for name in ("numbers", "structure", "positions")},
        edges=(atoms.cumsum(0) - 1)[batch.edges[:, kept]],
        shifts=batch.shifts[kept],
    )


def _ranks(positions: Tensor, structure: Tensor) -> Tensor:
    """For each atom, how many of its structure lie nearer to that structure's middle."""
    places, owner = positions.detach().cpu().double(), structure.cpu()
    sizes = owner.bincount()
    middles = places.new_zeros(len(sizes), 3).index_add(0, owner, places) / sizes[:, None]
    order = (places - middles[owner]).norm(dim=1).argsort(stable=True)
    order = order[owner[order].argsort(stable=True)]
    return (order.argsort() - (sizes.cumsum(0) - sizes)[owner]).to(structure.device)
