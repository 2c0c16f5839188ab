"""Trains a potential of your own on forces, eager and compiled, and compares the two runs."""

import copy
import random
from collections.abc import Sequence
from statistics import median
from time import perf_counter

import torch
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from torch import Tensor, nn

import forcebench

STEPS = 200


class Potential(nn.Module):
    cutoff = 4.0

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.centres = nn.Buffer(torch.linspace(1.5, self.cutoff, width))
        self.embedding = nn.Embedding(100, width)
        self.filter = nn.Linear(width, width)
        self.head = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, 1))

    def forward(self, batch: forcebench.Batch) -> Tensor:
        receiver, sender = batch.edges
        distances = batch.vectors().norm(dim=1, keepdim=True)
        envelope = (1 - (distances / self.cutoff) ** 2).clamp(min=0) ** 3
        filters = self.filter((-4 * (distances - self.centres) ** 2).exp()).tanh() * envelope
        x = self.embedding(batch.numbers)
        energies = self.head(x.index_add(0, receiver, x[sender] * filters))[:, 0]
        return energies.new_zeros(batch.cell.shape[0]).index_add(0, batch.structure, energies)


def alloy(seed: int) -> Atoms:
    """Rattled copper and gold, of 32 to 96 atoms, with the forces of effective medium theory."""
    atoms = bulk("Cu", a=3.8, cubic=True).repeat((2, 2, 2 + seed % 5))
    atoms.numbers[random.Random(seed).sample(range(len(atoms)), len(atoms) // 3)] = 79
    atoms.rattle(0.1, seed)
    atoms.calc = SinglePointCalculator(atoms, forces=EMT().get_forces(atoms))
    return atoms


def train(
    model: Potential, strategy: str, batches: Sequence[list[Atoms]]
) -> tuple[list[float], list[float]]:
    """Each step's loss and seconds."""
    losses, seconds, start = [], [], perf_counter()
    fast = forcebench.prepare(model, strategy)  # shares the model's parameters
    optimiser = torch.optim.Adam(model.parameters(), lr=3e-3)
    for frames in batches:  # lists of ase.Atoms of any sizes, as from ase.io.read(path, ":")
        out = fast(forcebench.Batch.from_atoms(frames, model.cutoff))
        forces = [torch.tensor(atoms.get_forces(apply_constraint=False)) for atoms in frames]
        loss = (out["forces"] - torch.cat(forces)).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
        seconds.append(perf_counter() - start)
        start = perf_counter()
    return losses, seconds


def main() -> None:
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    model, structures = Potential(), [alloy(seed) for seed in range(20)]
    batches = [random.Random(step).sample(structures, 2 + step % 4) for step in range(STEPS)]
    losses, seconds = {}, {}
    for strategy in ("eager", "compile"):
        losses[strategy], seconds[strategy] = train(copy.deepcopy(model), strategy, batches)
        first, *_, last = losses[strategy]
        start, step = seconds[strategy][0], 1e3 * median(seconds[strategy])
        print(f"{strategy:<8} loss {first:.6f} to {last:.6f};", end=" ")
        print(f"first step {start:.1f} s, then {step:.1f} ms")
    apart = max(abs(b / a - 1) for a, b in zip(losses["eager"], losses["compile"], strict=True))
    print(f"The loss curves differ by at most {apart:.1e} over {STEPS} steps")
    print(f"Speed-up: {median(seconds['eager']) / median(seconds['compile']):.2f}×")


if __name__ == "__main__":
    main()
