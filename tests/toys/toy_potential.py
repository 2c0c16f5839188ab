"""A potential small enough to gate in milliseconds, and jobs that run it."""

from importlib.resources import files

import torch
import yaml
from torch import nn

from forcebench.systems import build_workload

TASKS = {
    "fit": "fit.Fit",
    "trainer": "trainer.Trainer",
    "forces": "forces.Forces",
    "stress": "stress.Stress",
    "train": "train.Train",
    "hvp": "hvp.HessianVector",
    "hessian": "hessian.Hessian",
    "md": "md.Dynamics",
    "train_loop": "train_loop.TrainLoop",
}


class Toy(nn.Module):
    cutoff = 3.5

    def __init__(self, elements=()):
        super().__init__()
        self.embedding = nn.Embedding(100, 4)
        self.radial = nn.Linear(1, 4)
        self.head = nn.Linear(4, 1)

    def activation(self, values):
        return values.tanh()

    def forward(self, batch):
        receiver, sender = batch.edges
        distances = batch.vectors().norm(dim=1, keepdim=True)
        envelope = (distances.clamp(max=self.cutoff) * torch.pi / self.cutoff).cos() + 1
        features = self.embedding(batch.numbers)
        messages = self.activation(self.radial(distances)) * envelope * features[sender] / 4
        energies = self.head(features.index_add(0, receiver, messages).tanh())[:, 0]
        return energies.new_zeros(len(batch.cell)).index_add(0, batch.structure, energies)


def workload(name, seed=0, **keys):
    return build_workload({"_target_": f"forcebench.systems.{name}.{name}", **keys}, seed)


def _shipped(group, name):
    config = yaml.safe_load((files("forcebench.configs") / group / f"{name}.yaml").read_text())
    return {key: value for key, value in config.items() if key not in ("defaults", "expect")}


def small_preset(family):
    return _shipped("model", family) | _shipped("model", f"{family}_small")


def target_config(name, **keys):
    return _shipped("target", name) | keys


def job(folder, task="forces", system=None, model="toy_potential.Toy", task_keys=(), **settings):
    (system or workload("water", atoms=24)).save(folder / "workload.npz")
    config = {
        "model": {"name": "toy", "_target_": model},
        "strategy": {"name": "eager"},
        "task": {"name": task, "_target_": f"forcebench.tasks.{TASKS[task]}", **dict(task_keys)},
        "target": target_config("cpu"),
        "dtype": "float32",
        "seed": 0,
        "threads": torch.get_num_threads(),
        "allocator": "stock",
        "min_samples": 3,
        "min_seconds": 0.0,
    }
    return {
        "config": config | settings,
        "workload": str(folder / "workload.npz"),
        "result": str(folder / "result.json"),
        "profile": None,
        "checkpoint": None,
    }
