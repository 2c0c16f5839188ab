"""Train a tiny model with its package's own commands: `python train_upstream.py FAMILY`.

Runs in that package's environment, and leaves the checkpoints in the working directory.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

NUMBERS = np.array([8, 1, 1, 8, 1, 1])
DIMER = np.array([[0, 0, 0], [1, 0, 0], [-0.3, 0.9, 0], [1.2, 1.4, 2], [2, 2, 2], [0.4, 2, 2.1]])
FRAMES, BOX = 8, 8 * np.eye(3)


def labelled_frames():
    rng = np.random.default_rng(0)
    moves = rng.normal(0, 0.1, (FRAMES, *DIMER.shape))
    return DIMER + moves, 2 * np.square(moves).sum((1, 2)) - 20, -4 * moves


def run(command):
    subprocess.run(command.split(), check=True)


def torchmd(family):
    positions, energies, forces = labelled_frames()
    files = {"coord": positions, "embed": NUMBERS, "energy": energies[:, None], "force": forces}
    for name, values in files.items():
        np.save(name, values if name == "embed" else values.astype(np.float32))
    Path("logs").mkdir()
    run(
        f"torchmd-train --model {'graph-network' if family == 'schnet' else family} "
        "--embedding-dimension 8 --num-layers 2 --num-rbf 6 --cutoff-upper 3.5 --max-z 10 "
        "--neighbor-embedding true --derivative true --standardize true --lr 0.01 "
        "--num-epochs 1 --save-interval 1 --batch-size 2 --val-size 2 --test-size 0 "
        "--num-workers 0 --ngpus 1 --log-dir logs --dataset Custom "
        + " ".join(f"--{name}-files {name}.npy" for name in files)
    )
    shutil.copy(next(Path("logs").glob("*.ckpt")), f"{family}.ckpt")


def deepmd(family):
    positions, energies, forces = labelled_frames()
    Path("data/set.000").mkdir(parents=True)
    np.savetxt("data/type.raw", NUMBERS == 1, fmt="%d")
    Path("data/type_map.raw").write_text("O\nH\n")
    boxes = np.tile(BOX, (FRAMES, 1))
    files = {"coord": positions, "energy": energies, "force": forces, "box": boxes}
    for name, values in files.items():
        np.save(f"data/set.000/{name}", values.reshape(FRAMES, -1))
    descriptor = {"type": "se_e2_a", "rcut": 3.5, "rcut_smth": 0.5, "sel": [16, 32]}
    descriptor |= {"neuron": [4, 8], "axis_neuron": 2}
    if family == "dpa3":
        flow = {"n_dim": 6, "e_dim": 4, "a_dim": 2, "nlayers": 3, "axis_neuron": 2}
        flow |= {"e_rcut": 3.5, "e_rcut_smth": 3.0, "e_sel": 60, "smooth_edge_update": True}
        flow |= {"a_rcut": 2.6, "a_rcut_smth": 2.2, "a_sel": 20, "use_dynamic_sel": True}
        descriptor = {"type": "dpa3", "repflow": flow}
    settings = {
        "model": {
            "type_map": ["O", "H"],
            "descriptor": descriptor | {"seed": 1},
            "fitting_net": {"neuron": [6, 6], "seed": 1},
        },
        "learning_rate": {"type": "exp", "start_lr": 0.01, "stop_lr": 0.001, "decay_steps": 1},
        "loss": {"type": "ener"},
        "training": {"training_data": {"systems": ["data"], "batch_size": 2}, "numb_steps": 3},
    }
    Path("input.json").write_text(json.dumps(settings))
    run("dp --pt train input.json --skip-neighbor-stat")
    run(f"dp --pt freeze -o {family}.pth")
    shutil.copy("model.ckpt.pt", f"{family}.pt")


def mace(family):
    from ase import Atoms
    from ase.io import write

    frames = []
    for positions, energy, forces in zip(*labelled_frames(), strict=True):
        frames.append(Atoms(NUMBERS, positions, cell=BOX, pbc=True, info={"REF_energy": energy}))
        frames[-1].arrays["REF_forces"] = forces
    write("train.xyz", frames)
    run(
        "mace_run_train --name mace --train_file train.xyz --valid_fraction 0.25 --E0s average "
        "--hidden_irreps 4x0e+4x1o --max_ell 2 --correlation 2 --r_max 3.5 --radial_MLP [8,8] "
        "--batch_size 2 --valid_batch_size 2 --max_num_epochs 1 --plot false --device cpu"
    )


if __name__ == "__main__":
    trainers = {"tensornet": torchmd, "schnet": torchmd, "mace": mace}
    trainers |= {"deepmd": deepmd, "dpa3": deepmd}
    trainers[sys.argv[1]](sys.argv[1])
