"""Other descriptions of the same crystal. Each returns what a model gives, and what it should."""

import torch
from model_outputs import evaluate
from tiny_structures import crystal, molecule, other_crystal


def translation(model):
    moved = crystal()
    moved.translate([0.37, -1.91, 5.23])
    return evaluate(model, moved), evaluate(model, crystal())


def another_cell(model):
    sheared = crystal()
    sheared.set_cell([[1, 0, 0], [1, 1, 0], [0, -1, 1]] @ sheared.cell.array)
    return evaluate(model, sheared), evaluate(model, crystal())


def supercell(model):
    """Its cell is more than twice the cutoff high, so each neighbour is a different atom."""
    base, copies = evaluate(model, crystal()), 27
    expected = {"energy": copies * base["energy"], "forces": base["forces"].repeat(copies, 1)}
    return evaluate(model, crystal().repeat(3)), base | expected


def batching(model):
    structures = [molecule(), crystal(), molecule()[:1], other_crystal(), molecule()[:3]]
    alone = [evaluate(model, atoms) for atoms in structures]
    expected = {name: torch.cat([outputs[name] for outputs in alone]) for name in alone[0]}
    return evaluate(model, structures), expected


# These put the atoms elsewhere on PME's mesh, so PME keeps them only to its mesh accuracy.
REARRANGEMENTS = (translation, another_cell, supercell, batching)
