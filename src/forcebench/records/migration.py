"""Records from the older files of `make bench-launch`, `bench-hessian` and `bench-convergence`.

Those lie in the results folder itself. Every value in them finds a place, and what they did not
measure stays blank. The names of the cells are those of the suites that now do the same work.
"""

from collections.abc import Iterator
from typing import Any

Stored = dict[str, Any]

_TRAINERS = {
    "mace_run_train": ("mace", "alloys"),
    "torchmd-train": ("tensornet", "conformers"),
    "dp": ("deepmd", "labelled_water"),
}
_CURVES = ("energy_rmse_ev_per_atom", "force_rmse_ev_per_angstrom")


def migrated(stored: Stored) -> list[Stored]:
    """The fields that each record has. A file of another kind gives none."""
    for keys, convert in (
        ({"trainer", "runs"}, _launch),
        ({"atoms", "runs"}, _hessian),
        (set(_CURVES), _convergence),
    ):
        if keys <= stored.keys():
            return list(convert(stored))
    return []


def _launch(stored: Stored) -> Iterator[Stored]:
    (family, system), runs = _TRAINERS[stored["trainer"]], stored["runs"]
    package, version = stored["package"].split()

    def record(model: str, strategy: str, task: str, way: str) -> Stored:
        found = _record(stored, "launch", (model, strategy, task, system), family)
        found["config"]["system"]["description"] = stored["data"]
        found |= {name: stored[name] for name in ("other_load", "noisy")}
        return found | {"seconds": runs[way]["step_seconds"]}

    for strategy, way in (("eager", "plain"), ("custom_op", "launched")):
        found = record(f"upstream_{family}", strategy, "trainer", way)
        found["config"]["task"]["command"] = stored["command"]
        found["environment"] |= {"torch": stored["torch"], "packages": {package: version}}
        found["metrics"] = {"run_seconds": runs[way]["seconds"]}
        if way == "launched":
            found["metrics"]["cold_run_seconds"] = runs["cold"]["seconds"]
            found["curves"] = {"cold_step_seconds": runs["cold"]["step_seconds"]}
            found["errors"] = {"forces": stored["force_difference"]}
        yield found
    native = record(family, "custom_op", "train", "native")
    native["config"]["task"]["optimiser"] = "adam"
    yield native


def _hessian(stored: Stored) -> Iterator[Stored]:
    for way, run in stored["runs"].items():
        is_theirs = way.startswith("get_hessian")
        names = ("upstream_mace", "makers_hessian") if is_theirs else ("mace", way)
        found = _record(stored, "hessian", (*names, "hessian", "water"), "mace")
        if is_theirs:
            found["config"]["strategy"]["by_rows"] = way.endswith("by rows")
        found |= {name: run[name] for name in ("other_load", "noisy")}
        measured = {"seconds": [run["seconds"]], "errors": {"hvp": run["error"]}}
        yield found | measured | {"atoms": stored["atoms"]}


def _convergence(stored: Stored) -> Iterator[Stored]:
    names = ("alloy_mace", stored["strategy"], "fit", "alloys")
    found = _record(stored, "convergence", names, "mace")
    found["environment"] |= {"dirty": stored["modified"], "torch": stored["torch"]}
    found |= {name: stored[name] for name in ("errors", "tolerances")}
    # This file was written whatever its errors were.
    if failed := [name for name, x in stored["errors"].items() if x > stored["tolerances"][name]]:
        found |= {"status": "wrong", "reason": f"{failed[0]}: above the limit"}
    curves = {name: stored[name] for name in _CURVES}
    yield found | {"curves": curves, "metrics": {name: curves[name][-1] for name in curves}}


def _record(stored: Stored, suite: str, names: tuple[str, ...], family: str) -> Stored:
    cell = dict(
        zip(("model", "strategy", "task", "system", "target"), (*names, "cpu"), strict=True)
    )
    config: Stored = {group: {"name": name} for group, name in cell.items()}
    config["model"]["family"] = family
    config |= {key: stored[key] for key in ("threads", "allocator", "seed") if key in stored}
    environment = {k: stored[k] for k in ("machine", "commit", "dirty", "date") if k in stored}
    return {
        "cell": cell | {"dtype": stored.get("dtype", "float32")},
        "status": "ok",
        "config": config,
        "environment": environment | {"converted_from": f"make bench-{suite}"},
    }
