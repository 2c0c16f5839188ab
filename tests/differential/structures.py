"""The structures and edge lists that the subjects draw."""

import numpy as np
import torch
from ase.build import bulk, molecule


def draw_frames(rng, usual):
    """Of H, O and Mg. The first has forces, and its atoms may lie outside its cell."""
    crystal = bulk("MgO", "rocksalt", a=rng.uniform(3.6, 4.4)).repeat((1, 1, rng.choice([2, 3, 7])))
    crystal.rattle(0.1, seed=rng.getrandbits(16))
    notes = [f"{len(crystal)} atoms"]
    if not usual and rng.random() < 0.3:
        cells = np.random.default_rng(rng.getrandbits(16)).integers(-3, 4, (len(crystal), 3))
        crystal.positions += cells @ crystal.cell.array
        notes.append("unwrapped")
    others = rng.sample(["H2O", "H", "O2"], rng.randint(0, 2))
    frames = [crystal, *(molecule(name, vacuum=4, pbc=True) for name in others)]
    return frames, " ".join([*notes, *others])


def draw_edges(rng, usual):
    """A name, and a function from the number of edges to those that are kept."""
    name = "all" if usual else rng.choice(["all", "all", "reordered", "one-sided", "repeated"])
    seed = rng.getrandbits(16)

    def kept(count):
        order = torch.randperm(count, generator=torch.Generator().manual_seed(seed))
        return {
            "all": torch.arange(count),
            "reordered": order,
            "one-sided": order[: count - count // 4].sort().values,
            "repeated": torch.cat([order, order[:2]]),
        }[name]

    return name, kept
