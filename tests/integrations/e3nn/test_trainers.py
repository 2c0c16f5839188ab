"""SevenNet's and NequIP's own trainers, with and without `launch`: the weights must be equal."""

import json
import zipfile

import pytest
import torch
from ase.calculators.singlepoint import SinglePointCalculator
from ase.io import write
from peer_environments import require
from trainings import alloys, run

from forcebench.checkpoints.peer import run_in_peer

pytestmark = pytest.mark.peers

ELEMENTS = ["Ni", "Cu", "Au"]
LOADS = """
import sys, numpy, torch, forcebench
numpy.random.seed(5)
for path in sys.argv[1:]:
    for dtype in (None, torch.float32):
        model = forcebench.load(path, trust=True, dtype=dtype)
        assert next(model.parameters()).dtype == (dtype or torch.float64)
        assert model.elements == [28, 29, 79] and torch.get_default_dtype() == torch.float32
assert numpy.random.rand() == numpy.random.RandomState(5).rand()
try:
    forcebench.load(path)
except forcebench.errors.InputError as error:
    sys.exit("trust=True" not in str(error))
sys.exit("it was read without trust")
"""


def trained(tmp_path, peer, settings, command, launched, checkpoints, key):
    """The weights in each checkpoint, as one vector, read by a Python without forcebench."""
    (folder := tmp_path / str(launched)).mkdir()
    frames = alloys(8, [(1, 1, 1), (1, 1, 2)])
    for atoms in frames:
        labels = {"energy": atoms.info["REF_energy"], "stress": atoms.info["REF_stress"]}
        atoms.calc = SinglePointCalculator(atoms, forces=atoms.arrays["REF_forces"], **labels)
    write(folder / "train.extxyz", frames)
    (folder / "input.yaml").write_text(json.dumps(settings))
    printed = run(peer, command.split(), folder, launched)
    assert printed.count("forcebench: replaced modules") == launched, printed
    assert printed.count("(100 %) ran on our kernels") == launched, printed
    paths = sorted(str(path) for path in folder.glob(checkpoints))
    with zipfile.ZipFile(paths[-1]) as saved:
        assert not any(b"forcebench" in saved.read(name) for name in saved.namelist())
    states = f"[torch.load(path, weights_only=False)[{key!r}] for path in {paths}]"
    run(peer, ["python", "-c", f"import torch; torch.save({states}, 'states.pt')"], folder, False)
    return [
        torch.cat([x.double().flatten() for x in state.values() if torch.is_tensor(x)])
        for state in torch.load(folder / "states.pt")
    ]


def difference(tmp_path, peer, settings, command, *saved):
    """Of the final weights, relative to how far the training has moved them."""
    require(peer)
    plain, launched = (trained(tmp_path, peer, settings, command, way, *saved) for way in (0, 1))
    return (launched[-1] - plain[-1]).norm() / (plain[-1] - plain[0]).norm()


def test_sevenn(tmp_path):
    """It trains in float32 alone, where Adam would magnify the rounding of small gradients."""
    sizes = {"cutoff": 3.5, "channel": 4, "lmax": 2, "num_convolution_layer": 3}
    steps = {"optimizer": "sgd", "optim_param": {"lr": 0.02}, "epoch": 3, "per_epoch": 1}
    schedule = {"scheduler": "exponentiallr", "scheduler_param": {"gamma": 0.9}}
    files = {f"load_{kind}set_path": ["train.extxyz"] for kind in ("train", "valid")}
    settings = {
        "model": sizes | {"chemical_species": "auto", "is_parity": True},
        "train": steps | schedule | {"random_seed": 1, "is_train_stress": True},
        "data": files | {"batch_size": 2},
    }
    saved = "checkpoint_?.pth", "model_state_dict"
    assert difference(tmp_path, "pretrained", settings, "sevenn input.yaml", *saved) < 1e-4


def test_nequip_with_stress_and_ema(tmp_path):
    def made(target, **options):
        return {"_target_": target, **options}

    names = {"model_type_names": ELEMENTS}
    transforms = [
        made("nequip.data.transforms.ChemicalSpeciesToAtomTypeMapper", **names),
        made("nequip.data.transforms.NeighborListTransform", r_max=3.5),
    ]
    loader = made("torch.utils.data.DataLoader", batch_size=2)
    saving = made("lightning.pytorch.callbacks.ModelCheckpoint", dirpath="saved", save_top_k=-1)
    sizes = {"r_max": 3.5, "num_layers": 3, "l_max": 2, "num_features": 4, "avg_num_neighbors": 12}
    settings = {
        "run": ["train"],
        "data": made(
            "nequip.data.datamodule.ASEDataModule",
            seed=1,
            split_dataset={"file_path": "train.extxyz", "train": 6, "val": 2},
            transforms=transforms,
            train_dataloader=loader,
            val_dataloader=loader,
        ),
        "trainer": made("lightning.Trainer", max_epochs=3, logger=False, callbacks=[saving]),
        "training_module": made(
            "nequip.train.EMALightningModule",
            loss=made("nequip.train.EnergyForceStressLoss"),
            val_metrics=made("nequip.train.EnergyForceMetrics"),
            optimizer=made("torch.optim.Adam", lr=0.01),
            model=made(
                "nequip.model.NequIPGNNModel",
                seed=1,
                model_dtype="float64",
                type_names=ELEMENTS,
                **sizes,
            ),
        ),
    }
    command = f"nequip-train -cp {tmp_path}/0 -cn input.yaml"
    assert difference(tmp_path, "nequip", settings, command, "saved/*.ckpt", "state_dict") < 1e-9

    (last,) = (tmp_path / "0/saved").glob("epoch=2*")
    run("nequip", ["nequip-package", "build", str(last), "a.nequip.zip"], tmp_path / "0", False)
    done = run_in_peer("nequip", ["-c", LOADS, str(last), "0/a.nequip.zip"], tmp_path)
    assert done.returncode == 0 and done.stderr.count("equals upstream") == 4, done.stderr
