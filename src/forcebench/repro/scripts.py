"""The scripts that might show a cell's failure, those with the fewest imports first."""

import base64
import os
import re
import textwrap
from collections.abc import Iterator, Mapping
from copy import deepcopy
from pathlib import Path
from pprint import pformat
from typing import Any, NamedTuple

import jinja2

from forcebench.core.settings import arguments_in
from forcebench.factories import IMPORT_ROOTS, locate
from forcebench.records import Record
from forcebench.runner import instruction_sets, memory
from forcebench.runner.catalog import user_folders
from forcebench.runner.jobs import Job
from forcebench.runner.privacy import public_config

# The strategies that are a few lines of torch, by the name of those lines in the template.
_WAYS = {
    "eager": "eager",
    "compile_naive": "compiled",
    "makers_compile": "compiled",
    "functional": "grad",
    "forward_mode": "jacfwd",
    "traced": "traced",
}
_QUANTITIES = ("energy", "forces", "stress", "hvp", "parameter_gradients", "force_loss_gradients")
_OF_THE_MODEL = re.compile("the eager float64 model itself|in the gate's eager reference")


class Script(NamedTuple):
    needs: str
    text: str


class Scripts:
    """Paths in a script lead from `folder`, where it will lie."""

    def __init__(self, record: Record, job: Job, folder: Path) -> None:
        self._record, self._job, self._folder = record, job, folder

    def in_plain_torch(self, prepared: dict[str, Any], tensors: Path) -> Iterator[Script]:
        """`prepared` and the folder `tensors` are what `worker.repro` wrote."""
        config, own = self._job.cell.config, prepared["own"]
        strategy = config["strategy"].get("module", config["strategy"]["name"])
        way = "eager" if _OF_THE_MODEL.search(self._record["reason"] or "") else _WAYS.get(strategy)
        options = {k: v for k, v in arguments_in(config["strategy"]).items() if v is not None}
        for key in ("module", "repaired"):
            options.pop(key, None)
        limits = dict.fromkeys(_QUANTITIES, prepared["loosest"]) | self._record["tolerances"]
        shared = prepared | {"way": way or "eager", "options": options, "limits": limits}
        # A trace would not follow a cure in the model's own code.
        is_curable = way == "eager" and (own or config["model"].get("peer"))
        if way and "traced" in prepared and not is_curable:
            text = self._filled("plain", shared | {"tensors": _encoded(tensors / "traced.pt")})
            yield Script("torch alone", text)
        if own:
            shared |= {"traced": None, "tensors": _encoded(tensors / "own.pt")}
            yield Script(f"torch and {own['module']}", self._filled("plain", shared))

    def through_the_gate(self) -> Script:
        job = self._job
        config = deepcopy(public_config(job.cell.config))
        if self._record["status"] != "timeout":
            config |= {"min_samples": 1, "min_seconds": 0.0}
        config |= {"profile": False, "python": config["python"] and self._relative(job.python)}
        folders = list(user_folders())
        if factory := job.cell.config["model"].get("factory"):
            source, name = locate(factory)
            if isinstance(source, Path):
                config["model"]["factory"] = f"{self._relative(source)}:{name}"
            else:
                folders += [Path.cwd() / root for root in IMPORT_ROOTS]
        inputs = {"workload": job.workload.path, "checkpoint": job.checkpoint}
        files = {key: (path.name, _encoded(path)) for key, path in inputs.items() if path}
        passed = re.search(r"memory limit of (\S+) GB", self._record["reason"] or "")
        limit = float(passed[1]) * 1e9 if passed else memory.limit(config["memory_limit"])
        values = {"config": config, "folders": folders, "files": files, "memory_limit": int(limit)}
        return Script("forcebench", self._filled("cell", values))

    def _relative(self, path: str | Path) -> str:
        return os.path.relpath(path, self._folder)

    def _filled(self, template: str, values: Mapping[str, Any]) -> str:
        templates = jinja2.Environment(
            loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
            trim_blocks=True,
            keep_trailing_newline=True,
        )
        templates.filters |= {
            "repr": repr,
            "pformat": lambda value: pformat(value, width=90, sort_dicts=False),
            "relative": self._relative,
            "keywords": lambda keys: ", ".join(f"{key}={one!r}" for key, one in keys.items()),
        }
        record, config = self._record, self._job.cell.config
        torch = record["environment"].get("torch") or "of an unknown version"
        described = [
            *textwrap.wrap(f"{record['status']}: {record['reason']}", 90),
            *textwrap.wrap(f"in {self._job.cell.name}, under torch {torch}", 90),
        ]
        environment = instruction_sets.variables(config["target"].get("instruction_set"))
        shared = {"described": described, "environment": environment, "status": record["status"]}
        return templates.get_template(f"{template}.jinja").render(
            shared | {"config": config} | {**values}
        )


def _encoded(path: Path) -> str:
    return base64.b64encode(path.read_bytes()).decode()
