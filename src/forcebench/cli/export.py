"""`forcebench export` and `forcebench audit`."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import nn

from forcebench.compiler.operations import (
    against_poptorch,
    missing,
    ordinary_graph,
    read_operations,
)
from forcebench.core.batch import Batch
from forcebench.core.declared import cutoff_of
from forcebench.core.frames import Frame
from forcebench.errors import InputError, Unavailable, Unsupported, WrongDerivative
from forcebench.exporting import export
from forcebench.exporting.graph import static_graph
from forcebench.runner.catalog import unknown
from forcebench.runner.cells import plan
from forcebench.runner.checkpoints import converted
from forcebench.runner.overrides import parse_jobs
from forcebench.systems import build_workload
from forcebench.verify.precision import default_dtype
from forcebench.worker.cell import build_model

_KEYS = ("model", "system", "dtype", "seed")
_FAMILIES = "model=tensornet,schnet,deepmd,mace,pme"


def export_command(options: Namespace) -> int:
    (config,) = _configs(options.overrides, multirun=False)
    keys = {name: getattr(options, name) for name in ("stress", "static", "neighbours")}
    try:
        with _subject(config) as (model, frames):
            written = export(model, frames, options.file, **keys)
    except WrongDerivative as error:
        print(f"forcebench: {error}")
        return 1
    print(written)
    return 0


def audit_command(options: Namespace) -> int:
    arguments, listed, stress = options.overrides, options.ops, options.stress
    audit = partial(missing, available=read_operations(listed)) if listed else against_poptorch
    passed = True
    has_model = any(argument.startswith("model=") for argument in arguments)
    configs = _configs([*arguments, *[_FAMILIES] * (not has_model)], multirun=True)
    print(f"What {listed or 'PopTorch 3.4'} cannot take in each force graph, with counts")
    for config in configs:
        print(f"\n{config['model']['name']} on {config['system']['name']}")
        with _subject(config) as (model, frames):
            batch = Batch.from_atoms(frames, cutoff_of(model))
            for label, graph in (
                ("ordinary", partial(ordinary_graph, core=False)),
                ("decomposed", partial(ordinary_graph, core=True)),
                ("static", static_graph),
            ):
                lacking = audit(graph(model, batch, stress))
                print(f"  {label:<11}{_verdict(lacking)}", flush=True)
        passed = passed and not lacking
    return 0 if passed else 1


def _verdict(lacking: Counter[str]) -> str:
    named = ", ".join(f"{name} ×{count}" for name, count in sorted(lacking.items()))
    return f"fails: {named}" if lacking else "passes"


def _configs(arguments: Sequence[str], multirun: bool) -> list[dict[str, Any]]:
    jobs = parse_jobs(arguments, multirun)
    for key in jobs[0]:
        if key.partition(".")[0] not in _KEYS:
            raise unknown("key", key, _KEYS)
    return [cell.config for cell in plan(jobs)]


@contextmanager
def _subject(config: dict[str, Any]) -> Iterator[tuple[nn.Module, list[Frame]]]:
    if config["model"].get("peer"):
        raise InputError(
            f"{config['model']['name']} runs in an environment of its own: load its weights into "
            f"our model with model={config['model']['family']} model.checkpoint=PATH"
        )
    workload = build_workload(config["system"], config["seed"])
    with default_dtype(getattr(torch, config["dtype"])), TemporaryDirectory() as scratch:
        if checkpoint := config["model"].get("checkpoint"):
            path = Path(checkpoint).expanduser()
            checkpoint = converted(path, config["model"], workload, Path(scratch))
        try:
            yield build_model(config, checkpoint, workload.elements).eval(), workload.frames
        except (Unsupported, Unavailable) as error:
            raise InputError(str(error)) from error
