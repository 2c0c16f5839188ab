"""Each package's own trainer, with and without `launch`: the final models must be equal."""

import os
import re
import shutil
import socket
import zipfile
from functools import partial
from pathlib import Path

import pytest
import trainings
from ase.io import write
from peer_environments import require
from trainings import final_model, force_difference, run

pytestmark = pytest.mark.peers

CELLS = [(1, 1, 1), (1, 1, 2)]
SMALL_MACE = (
    "--num_channels 4 --max_L 1 --max_ell 2 --correlation 2 --r_max 3.5 --radial_MLP [8,8] "
    "--batch_size 2 --valid_batch_size 2 --valid_fraction 0.25 --plot false --E0s average "
)
SMALL_TENSORNET = (
    "--embedding-dimension 8 --num-layers 2 --num-rbf 6 --cutoff-upper 3.5 --max-z 10 --lr 0.01 "
    "--batch-size 2 --val-size 2 --precision 64 --standardize true --ema-alpha-neg-dy 0.9 "
    "--test-size 0 --num-workers 0 "
)


def both_ways(tmp_path, make, *later, processes=1, replays=0):
    """Trains in `plain` and `launched`. Each of `later` makes the next command from the first."""
    for way in ("plain", "launched"):
        (folder := tmp_path / way).mkdir()
        training = make(folder)
        for step in [None, *later]:
            command = step(folder, training.command) if step else training.command
            variables = {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]}
            printed = run(training.family, command, folder, way == "launched", 1, variables)
            replaced = printed.count("forcebench: replaced the forward")
            assert (replaced >= processes) == (way == "launched"), printed
            said = printed.count("forcebench: ") - printed.count("forcebench: building")
            assert said == replaced + (way == "launched") and "as before" not in printed, printed
            if replays and way == "launched":
                assert max(map(int, re.findall(r"imitated replays: (\d+)", printed))) >= replays
    with zipfile.ZipFile(final_model(training, folder)) as saved:
        assert not any(b"forcebench" in saved.read(name) for name in saved.namelist())

    def difference(frames, head=None, model=training.model):
        saved = training._replace(model=model)
        return force_difference(saved, tmp_path / "plain", folder, frames, head)

    return difference


def on_two_processes(training, module):
    """Over the loopback interface, on a port that is free."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    torchrun = f"torchrun --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    return training._replace(command=[*torchrun.split(), "-m", module, *training.command[1:]])


def test_mace_with_stress_ema_swa_a_restart_and_lammps(tmp_path):
    require("mace")
    frames = trainings.alloys(8, CELLS)
    options = "--loss stress --ema --swa --start_swa 2 --pair_repulsion --distance_transform Agnesi"
    difference = both_ways(
        tmp_path,
        lambda folder: trainings.mace(folder, frames, f"{SMALL_MACE}{options} --max_num_epochs 3"),
        lambda folder, command: [*command[:-1], "4", "--restart_latest"],
    )
    assert difference(frames[:2]) < 1e-9
    assert difference(frames[:2], model="mace_stagetwo.model") < 1e-9

    folder = tmp_path / "launched"  # from here on without forcebench
    run("mace", ["mace_create_lammps_model", "mace.model"], folder, launched=False)
    scripts = ["mace_stagetwo_compiled.model", "mace.model-lammps.pt"]
    loads = f"import torch; list(map(torch.jit.load, {scripts}))"
    run("mace", ["python", "-c", loads], folder, launched=False)


def test_mace_fine_tuned_with_replay(tmp_path):
    require("mace")
    frames, replay = trainings.alloys(8, CELLS), trainings.alloys(8, CELLS, seed=1)
    (base := tmp_path / "base").mkdir()
    blocks = "--interaction_first RealAgnosticDensityInteractionBlock --max_num_epochs 1"
    run("mace", trainings.mace(base, replay, SMALL_MACE + blocks).command, base, launched=False)

    def make(folder):
        shutil.copy(base / "mace.model", folder / "foundation.model")
        write(folder / "replay.xyz", replay)
        options = (
            "--foundation_model foundation.model --pt_train_file replay.xyz --max_num_epochs 2 "
            "--multiheads_finetuning true --force_mh_ft_lr true --E0s {28:0.1,29:0.2,79:0.3}"
        )
        return trainings.mace(folder, frames, SMALL_MACE + options)

    difference = both_ways(tmp_path, make)
    assert all(difference(frames[:2], head) < 1e-9 for head in ("pt_head", "Default"))


def test_mace_on_two_processes(tmp_path):
    require("mace")
    frames = trainings.alloys(12, CELLS)
    options = f"{SMALL_MACE} --max_num_epochs 2 --distributed --launcher torchrun"

    def make(folder):
        return on_two_processes(trainings.mace(folder, frames, options), "mace.cli.run_train")

    assert both_ways(tmp_path, make, processes=2)(frames[:2]) < 1e-9


def test_tensornet_with_a_restart(tmp_path):
    """Upstream's Warp kernels are right to 1e-8 in float64, and Adam passes that on."""
    require("torchmd")
    frames = trainings.molecules(8, "CH3CH2OH")

    def restart(folder, command):
        Path(max(folder.glob("logs/*.ckpt"))).rename(folder / "first.ckpt")
        return [command[0], "--load-model", "first.ckpt", *command[1:-1], "3"]

    options = f"{SMALL_TENSORNET} --num-epochs 2"
    difference = both_ways(
        tmp_path, lambda folder: trainings.torchmd(folder, frames, options), restart
    )
    assert difference(frames[:2]) < 1e-6


def small_deepmd(folder, frames):
    descriptor = {"rcut": 3.5, "sel": [16, 32], "neuron": [4, 8], "axis_neuron": 2}
    loss = {"start_pref_v": 1.0, "limit_pref_v": 1.0}
    return trainings.deepmd(folder, frames, descriptor, {"neuron": [6, 6]}, 4, **loss)


def test_deepmd_with_virials_a_restart_and_freezing(tmp_path):
    require("deepmd")
    frames = trainings.waters(4, 24)

    def restart(folder, command):
        settings = (folder / "input.json").read_text()
        (folder / "input.json").write_text(settings.replace('"numb_steps": 4', '"numb_steps": 7'))
        return [*command, "--restart", "model.ckpt.pt"]

    assert both_ways(tmp_path, partial(small_deepmd, frames=frames), restart)(frames[:2]) < 1e-9
    folder = tmp_path / "launched"
    run("deepmd", ["dp", "--pt", "freeze", "-o", "frozen.pth"], folder, launched=True)
    loads = "from deepmd.infer import DeepPot; DeepPot('frozen.pth')"
    run("deepmd", ["python", "-c", loads], folder, launched=False)


def test_dpa3_with_virials(tmp_path):
    require("deepmd")
    frames = trainings.waters(4, 24)
    flow = {"n_dim": 6, "e_dim": 4, "a_dim": 2, "nlayers": 3, "axis_neuron": 2}
    flow |= {"e_rcut": 3.5, "e_rcut_smth": 3.0, "e_sel": 40, "smooth_edge_update": True}
    flow |= {"a_rcut": 2.6, "a_rcut_smth": 2.2, "a_sel": 20, "use_dynamic_sel": True}
    descriptor, loss = {"type": "dpa3", "repflow": flow}, {"start_pref_v": 1, "limit_pref_v": 1}

    def make(folder):
        training = trainings.deepmd(folder, frames, descriptor, {"neuron": [6, 6]}, 4, **loss)
        return training._replace(family="dpa3")

    assert both_ways(tmp_path, make)(frames[:2]) < 1e-9


def varied_mace(folder):
    options = f"{SMALL_MACE} --loss stress --pair_repulsion --distance_transform Agnesi"
    return trainings.mace(folder, trainings.alloys(8, CELLS), f"{options} --max_num_epochs 2")


def varied_tensornet(folder):
    frames = trainings.molecules(8, "CH3CH2OH")
    return trainings.torchmd(folder, frames, f"{SMALL_TENSORNET} --num-epochs 2")


@pytest.mark.parametrize(
    ("peer", "make", "frames", "limit"),
    [
        ("mace", varied_mace, lambda: trainings.alloys(2, CELLS), 1e-9),
        ("torchmd", varied_tensornet, lambda: trainings.molecules(2, "CH3CH2OH"), 1e-6),
        (
            "deepmd",
            lambda folder: small_deepmd(folder, trainings.waters(4, 24)),
            lambda: trainings.waters(2, 24),
            1e-9,
        ),
    ],
    ids=["mace", "torchmd", "deepmd"],
)
def test_a_whole_run_on_imitated_cuda_graphs(peer, make, frames, limit, tmp_path, monkeypatch):
    """A capture that fails would add a line to the output."""
    require(peer)
    root = Path(__file__).parents[2]
    monkeypatch.setenv("PYTHONPATH", f"{root / 'devtools/imitated_launch'}{os.pathsep}{root}")
    assert both_ways(tmp_path, make, replays=8)(frames()) < limit
