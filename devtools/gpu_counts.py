"""`make gpu-counts`: what each family's training step would ask of a GPU. It needs none.

Writes a record for each family and strategy, and for each data set. It keeps those that are there.
"""

import argparse
import json
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from ase import Atoms

from devtools.binaries import compiled
from devtools.call_counts import guard_counts, replay_counts
from devtools.fake_cuda import FakeCuda
from forcebench.compiler.inputs import Inputs
from forcebench.core.batch import Batch
from forcebench.core.declared import cutoff_of
from forcebench.core.frames import Frame
from forcebench.errors import Unsupported
from forcebench.runner.catalog import load_option
from forcebench.runner.provenance import revision
from forcebench.strategies import load_strategy
from forcebench.systems.crystal import crystal
from forcebench.systems.molecules import molecules
from forcebench.systems.water import water
from forcebench.worker.cell import build_model

FAMILIES = ("mace", "tensornet", "schnet", "deepmd", "pme", "dpa3")
STRATEGIES = ("custom_op", "custom_op_compile", "tabulated_compile")
CAPABILITIES = (80, 90)
# A preset, 1,000 structures and the size of a batch.
TRAININGS: dict[str, tuple[str, Callable[[], Sequence[Frame]], int]] = {
    "molecules-5": ("mace", lambda: molecules(1000).frames, 5),
    "molecules-32": ("tensornet", lambda: molecules(1000).frames, 32),
    "crystals-4": (
        "deepmd",
        lambda: [crystal(8 + n % 25, seed=n).frames[0] for n in range(1000)],
        4,
    ),
}


def counted(preset: str, strategy: str, atoms: int) -> dict[str, Any]:
    """Forces and energy, and their backward pass to every parameter, with the topology given."""
    model = build_model({"seed": 0, "model": load_option("model", preset)}, None, [1, 8])
    batch = Batch.from_atoms(water(atoms).frames, cutoff_of(model)).indexed(model)
    chosen, fake = load_strategy(strategy)(model, False), FakeCuda()
    if strategy.endswith("_compile"):
        chosen.completed(batch)  # a table's first fit also finds its pieces
        with fake.following():
            batch = chosen.completed(batch)
        inputs = Inputs.gather(model, batch, kernels=True)
        fake.compiled(inputs)
        outputs = [x for x in inputs.tensors if x.grad_fn]
    else:
        with fake.following():
            outputs = list(chosen(batch).values())
    seeds = [torch.ones_like(x) for x in outputs]
    with fake.following():
        torch.autograd.backward(outputs, seeds)
    return {
        "model": preset,
        "strategy": strategy,
        "atoms": atoms,
        "pairs": batch.edges.shape[1] // 2,
        "launches": dict(fake.launches),
        "bytes": fake.bytes,
        "waits": fake.waits,
        "kernels": {
            f"sm_{sm}": [compiled(one, sm)._asdict() for one in fake.kernels.values()]
            for sm in CAPABILITIES
        },
        "commit": revision()[0],
        "versions": {name: version(name) for name in ("torch", "triton")},
    }


def trained(name: str, steps: int) -> dict[str, Any]:
    preset, make, size = TRAININGS[name]
    frames = [Atoms(x.numbers, x.positions, cell=x.cell, pbc=x.pbc) for x in make()]
    elements = sorted({int(number) for atoms in frames for number in atoms.numbers})
    model = build_model({"seed": 0, "model": load_option("model", preset)}, None, elements)
    counts = guard_counts(model) | replay_counts(model, frames, size, steps)
    return {"model": preset, "data": name.partition("-")[0], "batch_size": size} | counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--models", nargs="+", default=FAMILIES)
    parser.add_argument("--strategies", nargs="+", default=STRATEGIES)
    parser.add_argument("--atoms", type=int, default=1536)
    parser.add_argument("--steps", type=int, default=20_000)
    options = parser.parse_args()
    (options.out / "trainings").mkdir(parents=True, exist_ok=True)
    for name in TRAININGS:
        if not (path := options.out / "trainings" / f"{name}.json").exists():
            record = trained(name, options.steps) | {"commit": revision()[0]}
            path.write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")
    for preset in options.models:
        for strategy in options.strategies:
            path = options.out / f"{preset}-{strategy}.json"
            if not path.exists():
                try:
                    record = counted(preset, strategy, options.atoms)
                except Unsupported as error:
                    print(f"{preset}, {strategy}: {error}")
                    continue
                path.write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")
                print(f"{preset}, {strategy}: {sum(record['launches'].values())} launches")


if __name__ == "__main__":
    main()
