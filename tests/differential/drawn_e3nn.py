"""A user's own model on e3nn's modules, with habits that its first call does not show."""

from functools import partial

import habits
import torch
from sequences import Call
from structures import draw_edges

BY_MODULE, CHANGES = True, {}


def _built(dtype, **options):
    return habits.Potential(**options)


architectures = {
    "embedded elements": _built,
    "one-hot elements and torch's layers": partial(_built, radial="torch", embedded=False),
}


def draw_call(rng, usual):
    atoms = rng.choice([5, 18] if usual else [1, 2, 5, 9, 18])
    edges, kept = draw_edges(rng, usual)
    options = {"gather": rng.choice([*habits.GATHERS]), "total": rng.choice([*habits.SUMS])}
    if not usual:
        sites = rng.sample(habits.SITES, rng.randint(0, 3))
        kinds = [*habits.BEFORE, *habits.AFTER, *["returned"] * 4]
        options["sites"] = {site: rng.choice(kinds) for site in sites}
        options["region"] = rng.choice([*habits.REGIONS, *["plain"] * 4])
    with_grad = usual or rng.random() < 0.9
    options["forces"] = with_grad and rng.random() < 0.6

    def run(model, dtype):
        positions, kinds, pairs = habits.cluster(atoms, dtype)
        outputs = model(positions, kinds, pairs[:, kept(pairs.shape[1])], **options)
        if any(type(x) is not torch.Tensor for x in outputs.values()) and dtype == torch.float64:
            raise AssertionError("an output is not a plain tensor")
        # Under a table, those two have no gradient once the forces are in a graph.
        skipped = ("basis",) if dtype == torch.float32 and options["forces"] else ()
        variables = {name: x for name, x in outputs.items() if name in habits.SITES}
        return outputs, {k: x for k, x in variables.items() if k not in skipped} | {
            "positions": positions
        }

    return Call(f"{atoms} atoms, {edges} edges, {with_grad=}, {options}", run, True, with_grad)
