"""The files and the command with which `nequip-train` trains one of its presets."""

# mypy: disable-error-code="import-not-found"

import json
from pathlib import Path
from typing import Any

from forcebench.integrations.common.trainer import Request, Training, logged_by_epoch, write_for_ase


def requested(folder: Path, request: Request) -> Training:
    frames, cutoff = request.frames, request.model["cutoff"]
    write_for_ase(folder / "frames.extxyz", frames)
    elements = sorted({symbol for atoms in frames for symbol in atoms.symbols})
    trained_on = len(frames) - (held_out := max(len(frames) // 10, 1))
    loader = _made("torch.utils.data.DataLoader", batch_size=request.batch_size)
    data = _made(
        "nequip.data.datamodule.ASEDataModule",
        seed=request.seed,
        split_dataset={"file_path": "frames.extxyz", "train": trained_on, "val": held_out},
        transforms=[
            _made(
                "nequip.data.transforms.ChemicalSpeciesToAtomTypeMapper", model_type_names=elements
            ),
            _made("nequip.data.transforms.NeighborListTransform", r_max=cutoff),
        ],
        train_dataloader=loader | {"shuffle": True},
        val_dataloader=loader,
        stats_manager=_made("nequip.data.CommonDataStatisticsManager", type_names=elements),
    )
    model = _made(
        "nequip.model.PresetNequIPGNNModel",
        preset=request.model["preset"],
        seed=request.seed,
        model_dtype=request.dtype,
        type_names=elements,
        r_max=cutoff,
        avg_num_neighbors="${training_data_stats:num_neighbors_mean}",
        per_type_energy_shifts="${training_data_stats:per_atom_energy_mean}",
        per_type_energy_scales="${training_data_stats:forces_rms}",
    )
    saving = _made("lightning.pytorch.callbacks.ModelCheckpoint", dirpath=".", filename="final")
    log = _made("lightning.pytorch.loggers.CSVLogger", save_dir="logs", name="", version="")
    settings = {
        "run": ["train"],
        "data": data,
        "trainer": _made(
            "lightning.Trainer", max_epochs=request.epochs, callbacks=[saving], logger=log
        ),
        "training_module": _made(
            "nequip.train.EMALightningModule",
            loss=_made("nequip.train.EnergyForceLoss"),
            val_metrics=_made("nequip.train.EnergyForceMetrics"),
            optimizer=_made("torch.optim.Adam", lr=0.01),
            model=model,
        ),
    }
    (folder / "config.yaml").write_text(json.dumps(settings))
    steps = -(-trained_on // request.batch_size)
    return Training("nequip", ["nequip-train", "-cn", "config.yaml"], "final.ckpt", steps)


def validation_errors(folder: Path) -> dict[int, float]:
    return logged_by_epoch(folder / "logs/metrics.csv", "val0_epoch/forces_rmse")


def calculator(path: Path) -> Any:
    from nequip.integrations.ase import NequIPCalculator

    return NequIPCalculator._from_saved_model(path, chemical_species_to_atom_type_map=True)


def _made(target: str, **arguments: Any) -> dict[str, Any]:
    return {"_target_": target, **arguments}
