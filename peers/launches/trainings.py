"""Labelled frames, and the files and command with which each package trains on them."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from ase.io import write

from forcebench.systems.water import water


class Training(NamedTuple):
    family: str
    command: list[str]
    model: str  # a pattern for the file that it leaves


def labelled(frames: Sequence[Atoms]) -> list[Atoms]:
    """By effective medium theory, under the keys that mace-torch reads."""
    for atoms in frames:
        atoms.calc = EMT()
        atoms.info["REF_energy"] = atoms.get_potential_energy()
        atoms.arrays["REF_forces"] = atoms.get_forces()
        if atoms.pbc.all():
            atoms.info["REF_stress"] = atoms.get_stress()
        atoms.calc = None
    return list(frames)


def alloys(count: int, repeats: Sequence[tuple[int, int, int]], seed: int = 0) -> list[Atoms]:
    """Rattled fcc cells of copper, nickel and gold, with four atoms to a repeat."""
    rng, frames = np.random.default_rng(seed), []
    for index in range(count):
        atoms = bulk("Cu", a=rng.uniform(3.65, 3.8), cubic=True) * repeats[index % len(repeats)]
        atoms.numbers = rng.choice([28, 29, 79], len(atoms))
        atoms.rattle(0.1, rng=rng)
        frames.append(atoms)
    return labelled(frames)


def molecules(count: int, name: str) -> list[Atoms]:
    frames = [molecule(name) for _ in range(count)]
    for seed, atoms in enumerate(frames):
        atoms.rattle(0.05, seed)
    return labelled(frames)


def waters(count: int, atoms: int) -> list[Atoms]:
    boxes = water(atoms, count).frames
    return labelled([Atoms(b.numbers, b.positions, cell=b.cell, pbc=True) for b in boxes])


def mace(folder: Path, frames: list[Atoms], options: str) -> Training:
    write(folder / "train.xyz", frames)
    command = "mace_run_train --name mace --train_file train.xyz --device cpu --seed 1"
    return Training("mace", f"{command} {options}".split(), "mace.model")


def torchmd(folder: Path, frames: list[Atoms], options: str, family: str = "tensornet") -> Training:
    """`frames` are of one molecule."""
    files = {
        "coord": np.array([atoms.positions for atoms in frames], dtype=np.float32),
        "embed": frames[0].numbers,
        "energy": np.array([[atoms.info["REF_energy"]] for atoms in frames], dtype=np.float32),
        "force": np.array([atoms.arrays["REF_forces"] for atoms in frames], dtype=np.float32),
    }
    for name, values in files.items():
        np.save(folder / name, values)
    (folder / "logs").mkdir(exist_ok=True)
    command = (
        f"torchmd-train --model {'graph-network' if family == 'schnet' else family} "
        "--derivative true --save-interval 1 --test-size 0 --num-workers 0 --ngpus 1 "
        "--log-dir logs --dataset Custom "
        + " ".join(f"--{name}-files {name}.npy" for name in files)
    )
    return Training(family, f"{command} {options}".split(), "logs/*.ckpt")


def deepmd(
    folder: Path,
    frames: list[Atoms],
    descriptor: dict[str, Any],
    fitting: dict[str, Any],
    steps: int,
    **loss: float,
) -> Training:
    """`frames` are of water, in one order of the atoms."""
    (data := folder / "data/set.000").mkdir(parents=True, exist_ok=True)
    np.savetxt(data.parent / "type.raw", frames[0].numbers == 1, fmt="%d")
    (data.parent / "type_map.raw").write_text("O\nH\n")
    files = {
        "coord": [atoms.positions for atoms in frames],
        "box": [atoms.cell.array for atoms in frames],
        "energy": [atoms.info["REF_energy"] for atoms in frames],
        "force": [atoms.arrays["REF_forces"] for atoms in frames],
        "virial": [
            -atoms.get_volume() * atoms.info["REF_stress"][[0, 5, 4, 5, 1, 3, 4, 3, 2]]
            for atoms in frames
        ],
    }
    for name, values in files.items():
        np.save(data / name, np.reshape(values, (len(frames), -1)))
    systems = {"systems": ["data"]}
    settings = {
        "model": {
            "type_map": ["O", "H"],
            "descriptor": {"type": "se_e2_a", "seed": 1} | descriptor,
            "fitting_net": {"seed": 1} | fitting,
        },
        "learning_rate": {"type": "exp", "start_lr": 1e-3, "stop_lr": 1e-4, "decay_steps": 1},
        "loss": {"type": "ener", **loss},
        "training": {
            "training_data": systems,
            "validation_data": systems,
            "numb_steps": steps,
            "seed": 1,
        },
    }
    (folder / "input.json").write_text(json.dumps(settings))
    return Training("deepmd", ["dp", "--pt", "train", "input.json"], "model.ckpt.pt")
