"""Each package's trainer with and without `forcebench launch`: the cells of `task=trainer`."""

import json
import math
from collections.abc import Callable
from operator import itemgetter

import pandas as pd

from forcebench.integrations import PACKAGES

from . import learning
from .identity import EQUAL_SUBJECT
from .listings import Columns, Listing, Row, listing_of, ratio, resident_bytes, verbatim
from .names import FAMILIES
from .units import error, number, times

_TITLES = {
    "launch_headline": "The trainers under launch",
    "launch_steps": "A training step inside each trainer",
    "launch_runs": "Whole runs, with their start-up",
    "launch_conditions": "Where the trainers ran",
}
_STEPS_OF_A_RUN = 10  # a shorter one is there only to time its steps


def paired_runs(cells: pd.DataFrame) -> list[Row]:
    """Each launched job that passed, on the stock heap if it ran there, with its `plain` run."""
    rows = cells.query("status == 'ok'").to_dict("records")
    subject, jobs = itemgetter(*EQUAL_SUBJECT), dict[object, dict[str, Row]]()
    plain = {subject(row): row for row in rows if row["strategy"] == "eager"}
    for row in sorted(rows, key=lambda row: (_job(row), _steps(row))):
        if "run_seconds" in row["metrics"] and row["strategy"] != "eager" and subject(row) in plain:
            paired = row | {"plain": plain[subject(row)], "trainer": _trainer(row)}
            jobs.setdefault(_job(row), {})[row["allocator"]] = paired
    return [{**(x.get("stock") or x["warm"]), "heaps": x} for x in jobs.values()]


def listings(cells: pd.DataFrame) -> dict[str, Listing]:
    """A row for each launched job, on the stock heap and with equal allocators."""
    table = pd.DataFrame(runs := paired_runs(cells))
    step, run = _on("stock", _step_gain), _on("stock", _run_gain)
    equal_step = _on("warm", _step_gain)
    columns: dict[str, Columns] = {
        "launch_headline": {
            "trainer": _trainer,
            "a step": step,
            "the whole run": _on("stock", _run_gain_and_length),
            "a step, with equal allocators": equal_step,
        },
        "launch_steps": {
            "trainer": _trainer,
            "dtype": itemgetter("dtype"),
            "plain (ms)": lambda r: number(1e3 * r["plain"]["seconds"]),
            "launched (ms)": lambda r: number(1e3 * r["seconds"]),
            "speed-up": step,
            "with equal allocators": equal_step,
            "peak memory": lambda r: times(resident_bytes(r) / resident_bytes(r["plain"])),
            "final forces differ by": lambda r: error(r["error"]),
        },
        "launch_runs": {
            "trainer": _trainer,
            "plain (s)": lambda r: number(_whole(r["plain"])),
            "launched (s)": lambda r: number(_whole(r)),
            "speed-up": run,
            "with equal allocators": _equal_run_gain,
            "to the first step, plain (s)": lambda r: number(r["plain"]["setup_warm_seconds"]),
            "launched": lambda r: number(r["setup_warm_seconds"]),
        },
        "launch_conditions": {
            "trainer": _trainer,
            "data": lambda r: json.loads(r["system_config"]).get("description", r["workload"]),
            "package": _package,
            **verbatim("torch", "machine"),
            "threads": lambda r: str(r["threads"]),
            "other load": lambda r: "yes" if r["noisy"] or r["plain"]["noisy"] else "no",
        },
    }
    tables = {name: listing_of(title, "", table, columns[name]) for name, title in _TITLES.items()}
    return tables | {"launch_errors": learning.listing(runs)}


def _job(row: Row) -> tuple[object, ...]:
    """Without its length, so that a shorter run can give the step with equal allocators."""
    task = json.loads(row["task_config"]) | {"epochs": None}
    same = itemgetter(
        "model_config", "system_config", "strategy_config", "dtype", "machine", "threads"
    )
    return row["family"], json.dumps(task, sort_keys=True), *same(row)


def _steps(row: Row) -> float:
    return row["metrics"].get("steps", math.inf)


def _on(heap: str, text: Callable[[Row], str]) -> Callable[[Row], str]:
    return lambda row: text(row["heaps"][heap]) if heap in row["heaps"] else ""


def _step_gain(row: Row) -> str:
    return ratio(row, "speedup")


def _run_gain(row: Row) -> str:
    return times(_whole(row["plain"]) / _whole(row))


def _run_gain_and_length(row: Row) -> str:
    """A short run gains less, as both sides start alike."""
    return "" if math.isnan(_whole(row)) else f"{_run_gain(row)} for {_steps(row):,.0f} steps"


def _equal_run_gain(row: Row) -> str:
    warm = row["heaps"].get("warm")
    return _run_gain(warm) if warm and _steps(warm) == _steps(row) else ""


def _trainer(row: Row) -> str:
    variant = json.loads(row["task_config"])["name"].partition("_")[2]
    details = ", ".join(x for x in (variant, row["strategy"]) if x not in ("", "auto"))
    return FAMILIES[row["family"]].trainer.split()[0] + f" ({details})" * bool(details)


def _whole(row: Row) -> float:
    """NaN for a run that is too short, or that built kernels."""
    has_built = row["strategy"] != "eager" and not math.isnan(row["setup_cold_seconds"])
    is_short = _steps(row) < _STEPS_OF_A_RUN
    return math.nan if has_built or is_short else row["metrics"]["run_seconds"]


def _package(row: Row) -> str:
    command = FAMILIES[row["family"]].trainer.split()[0]
    name = next(package.name for package in PACKAGES.values() if command in package.commands)
    return f"{name} {row['packages'].get(name, '')}"
