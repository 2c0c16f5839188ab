"""The files and the command with which `dp --pt train` trains on frames of one composition."""

# mypy: disable-error-code="import-not-found"

import json
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols
from ase.stress import voigt_6_to_full_3x3_stress

from forcebench.errors import Unsupported
from forcebench.integrations.common.trainer import Request, Training, require_same_atoms

_WATER_SLOTS = [46, 92]  # for O and H, as in the package's own example


def training(
    folder: Path,
    frames: list[Atoms],
    descriptor: dict[str, Any],
    fitting: dict[str, Any],
    steps: int,
    batch_size: int | str = "auto",
    seed: int = 1,
    schedule: dict[str, Any] | None = None,
    **loss: float,
) -> Training:
    """The elements are listed from the heaviest down. `schedule` has more keys of `training`."""
    type_map = _write_frames(folder / "data", frames)
    systems = {"systems": ["data"], "batch_size": batch_size}
    settings = {
        "model": {
            "type_map": type_map,
            "descriptor": {"type": "se_e2_a", "seed": seed} | descriptor,
            "fitting_net": {"seed": seed} | fitting,
        },
        "learning_rate": {"type": "exp", "start_lr": 1e-3, "stop_lr": 1e-4, "decay_steps": 1},
        "loss": {"type": "ener", **loss},
        "training": {
            "training_data": systems,
            "validation_data": systems,
            "numb_steps": steps,
            "seed": seed,
            **(schedule or {}),
        },
    }
    (folder / "input.json").write_text(json.dumps(settings))
    return Training("deepmd", ["dp", "--pt", "train", "input.json"], "model.ckpt.pt")


def requested(folder: Path, request: Request) -> Training:
    model, frames, precision = request.model, request.frames, {"precision": request.dtype}
    if model["family"] != "deepmd":
        raise Unsupported("the trainer's input is written for se_e2_a alone")
    descriptor = precision | {
        "sel": _WATER_SLOTS if set(frames[0].numbers) == {1, 8} else "auto",
        "rcut": model["cutoff"],
        "rcut_smth": model["smooth_from"],
        "neuron": model["embedding"],
        "axis_neuron": model["axis"],
        "type_one_side": True,
    }
    fitting = precision | {"neuron": model["fitting"]}
    held_out = max(len(frames) // 10, 1)
    _write_frames(folder / "valid", frames[-held_out:])
    per_epoch = -((held_out - len(frames)) // request.batch_size)
    schedule = {
        "validation_data": {"systems": ["valid"], "batch_size": 1, "numb_btch": held_out},
        "disp_freq": per_epoch,
    }
    sizes = (request.epochs * per_epoch, request.batch_size, request.seed)
    written = training(folder, frames[:-held_out], descriptor, fitting, *sizes, schedule)
    return written._replace(steps_per_epoch=per_epoch)


def validation_errors(folder: Path) -> dict[int, float]:
    per_epoch = json.loads((folder / "input.json").read_text())["training"]["disp_freq"]
    log = np.genfromtxt(folder / "lcurve.out", names=True, ndmin=1)
    rows = log[log["step"] % per_epoch == 0]
    return {int(row["step"]) // per_epoch: float(row["rmse_f_val"]) for row in rows}


def calculator(path: Path) -> Any:
    from deepmd.calculator import DP

    return DP(str(path))


def dpa4_settings(
    precision: str,
    cutoff: float = 6.0,
    channels: int = 32,
    blocks: int = 2,
    max_l: int = 2,
    max_m: int = 1,
    mixing_layers: int = 3,
) -> dict[str, Any]:
    """The sizes of the package's example for water, without its mixed precision."""
    descriptor = {
        "type": "dpa4",
        "sel": 120,  # which only the trainer's statistics read
        "rcut": cutoff,
        "channels": channels,
        "n_blocks": blocks,
        "lmax": max_l,
        "mmax": max_m,
        "mixing_layers": mixing_layers,
        "edge_norm": False,
        "message_node_so3": True,
        "ffn_so3_grid": True,
        "grid_branch": [0, 0, 1],
        "so3_readout": "mlp",
        "use_amp": False,
        "precision": precision,
    }
    fitting = {"neuron": [0], "precision": precision}
    return {"type": "dpa4", "descriptor": descriptor, "fitting_net": fitting, "enable_tf32": False}


def _write_frames(folder: Path, frames: list[Atoms]) -> list[str]:
    require_same_atoms(frames)
    (folder / "set.000").mkdir(parents=True, exist_ok=True)
    elements, types = np.unique(-frames[0].numbers, return_inverse=True)
    type_map = [chemical_symbols[-number] for number in elements]
    np.savetxt(folder / "type.raw", types, fmt="%d")
    (folder / "type_map.raw").write_text("\n".join(type_map) + "\n")
    if not frames[0].pbc.any():
        (folder / "nopbc").touch()
    files = {
        "coord": [atoms.positions for atoms in frames],
        "box": [atoms.cell.array for atoms in frames],
        "energy": [atoms.info["REF_energy"] for atoms in frames],
        "force": [atoms.arrays["REF_forces"] for atoms in frames],
    }
    if "REF_stress" in frames[0].info:
        stresses = [atoms.get_volume() * atoms.info["REF_stress"] for atoms in frames]
        files["virial"] = [-voigt_6_to_full_3x3_stress(stress) for stress in stresses]
    for name, values in files.items():
        np.save(folder / "set.000" / name, np.reshape(values, (len(frames), -1)))
    return type_map
