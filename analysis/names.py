"""The names that readers know, for those of the configs. Any other name is shown as it is."""

import re
import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd


class Family(NamedTuple):
    title: str
    package: str
    trainer: str = ""  # what `forcebench launch` speeds up


_MACE, _TORCHMD, _DEEPMD = "mace-torch", "TorchMD-Net", "DeePMD-kit"
FAMILIES = {
    "mace": Family("MACE", _MACE, "mace_run_train --config=config.yaml"),
    "tensornet": Family("TensorNet", _TORCHMD, "torchmd-train --conf config.yaml"),
    "schnet": Family("SchNet", _TORCHMD, "torchmd-train --conf config.yaml"),
    "deepmd": Family("DeepPot-SE", _DEEPMD, "dp --pt train input.json"),
    "dpa3": Family("DPA-3", _DEEPMD, "dp --pt train input.json"),
    "dpa4": Family("DPA-4", _DEEPMD, "dp --pt train input.json"),
    "esen": Family("eSEN", "fairchem-core"),
    "sevennet": Family("SevenNet", "sevenn", "sevenn input.yaml"),
    "nequip": Family("NequIP", "nequip", "nequip-train -cn config.yaml"),
    "pme": Family("PME", "torch-pme"),
}
TASKS = {
    "train": "training step",
    "forces": "forces",
    "stress": "forces and stress",
    "hvp": "Hessian-vector product (hvp)",
    "hessian": "whole Hessian",
    "md": "molecular dynamics",
    "nve": "dynamics on trained weights",
    "train_loop": "training loop",
    "fit": "training to convergence",
    "trainer": "the package's trainer",
    "simulation": "a simulation's step",
    "screen": "forces on changing batches",
}
TARGETS = {
    "cpu": "CPU",
    "cuda": "CUDA",
    "aoti": "AOTInductor",
    "onnxruntime": "ONNX Runtime",
    "ipu": "IPU",
}
# Strategies that are another program's way to run the model.
ENGINES = {"symmetrix": "Symmetrix-XL", "openmm": "OpenMM"}
_VARIANTS = {
    "cue": "cuEquivariance",
    "cue_cuda": "cuEquivariance on CUDA",
    "cue_unfused": "cuEquivariance on CUDA, unfused",
    "oeq": "OpenEquivariance",
}


def readable(cells: pd.DataFrame) -> pd.DataFrame:
    """The table under readers' names, in the order of `FAMILIES` and `TASKS`, with `package`."""
    rows = cells.to_dict("records")
    families = [family_of(row) for row in rows]
    named = cells.assign(
        model=[model_title(_with_sizes(row)) for row in rows],
        package=[FAMILIES[name].package if name in FAMILIES else "" for name in families],
        task=[_titled(task, TASKS) for task in cells["task"]],
        target=[_titled(target, TARGETS) for target in cells["target"]],
        workload=[
            _conditions(row["workload"].replace(f" ({row['suite']})", f", {row['suite']} suite"))
            for row in rows
        ],
        conditions=cells["conditions"].map(_conditions),
    )
    tasks = [config_name(row, "task") for row in rows]
    places = [
        ((*FAMILIES, family).index(family), row["upstream"], (*TASKS, task).index(task))
        for row, family, task in zip(rows, families, tasks, strict=True)
    ]
    return named.iloc[sorted(range(len(rows)), key=places.__getitem__)].reset_index(drop=True)


def work_of(row: Mapping[Any, Any]) -> str:
    """A readable row's workload, without the suite that tells it from an equal one."""
    return row["workload"].removesuffix(f", {row['suite']} suite")


def rival_of(gain: Mapping[Any, Any]) -> str:
    """Whom a readable row of `gain_table` was compared with."""
    strategy = gain["upstream_best"].rpartition(", ")[2]
    return str(ENGINES.get(strategy) or gain["package"] or "its package")


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def config_name(row: Mapping[Any, Any], group: str) -> str:
    """The name of the row's model, strategy, task or target, without the keys that vary."""
    return row[f"{group}.name"]


def family_of(row: Mapping[Any, Any]) -> str:
    return row["family"] or config_name(row, "model").removeprefix("upstream_")


def model_title(label: str) -> str:
    """`upstream_mace_cue (layers=1)` is `MACE in mace-torch (cuEquivariance) (layers=1)`."""
    name, space, keys = label.partition(" ")
    family, _, variant = name.removeprefix("upstream_").partition("_")
    if family not in FAMILIES:
        return label
    title, package, _ = FAMILIES[family]
    title += f" in {package}" * name.startswith("upstream_")
    return title + f" ({_VARIANTS.get(variant, variant)})" * bool(variant) + space + keys


def _with_sizes(row: Mapping[Any, Any]) -> str:
    """A model that is not as we ship it says so, even if no other of its name was measured."""
    words = shlex.split(row["command"])
    keys = [word.removeprefix("model.") for word in words if word.startswith("model.")]
    keys = [key for key in keys if "checkpoint=" not in key]  # which the workload tells of
    return (
        f"{row['model']} ({', '.join(keys)})" if keys and " " not in row["model"] else row["model"]
    )


def _titled(label: str, titles: Mapping[str, str]) -> str:
    name, space, keys = label.partition(" ")
    return titles.get(name, name) + space + keys


def _conditions(text: str) -> str:
    text = re.sub(r"\bthreads=(\d+)", lambda n: f"{n[1]} thread{'s' * (n[1] != '1')}", text)
    return ", ".join(_titled(part, TARGETS) for part in text.split(", "))
