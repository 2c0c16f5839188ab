"""One answer for each model, task and machine: the fastest right strategy, and how to use it."""

import json
import math
from dataclasses import dataclass

import pandas as pd

from .gains import leading
from .identity import APPROXIMATE, EQUAL_SUBJECT, WITH_KERNELS
from .listings import Row, ratio
from .names import FAMILIES, TARGETS, config_name, family_of, work_of
from .tables import winners
from .units import MEGABYTE, MISSING, count, number, times


@dataclass(frozen=True)
class Answer:
    choice: tuple[str, str, str]  # model, task and machine
    cell: Row  # the winner, or a failed cell where none passed
    facts: dict[str, str]
    line: str
    launch: str
    caveats: list[str]


def answers(cells: pd.DataFrame, gains: pd.DataFrame) -> list[Answer]:
    """Of several workloads, the answer is for the one on which most strategies met."""
    cells = _advisable(cells)
    cells = cells.assign(
        rivals=cells.groupby(EQUAL_SUBJECT)["strategy"].transform("size"),
        is_usual=(cells["dtype"] == "float32") & (cells["allocator"] == "warm"),
        place=list(map(place, cells.to_dict("records"))),
    )
    preference = ["rivals", "is_usual", "processes", "threads", "atoms"]
    best = {
        (row["model"], row["task"], row["place"]): row
        for row in winners(cells).sort_values(preference).to_dict("records")
    }
    over_package = {
        (row["model"], row["task"], place(row)): row
        for row in gains.to_dict("records")
        if row["rank"] == 0 and row["status"] == "ok"
    }
    found = []
    for row in cells.drop_duplicates(["model", "task", "place"]).to_dict("records"):
        choice = (row["model"], row["task"], row["place"])
        if cell := best.get(choice):
            facts = _facts(cell, over_package.get(choice))
            found.append(Answer(choice, cell, facts, _line(cell), _launch(cell), _caveats(cell)))
        elif row["status"] != "ok":  # a converted record may have passed without being timed
            found.append(Answer(choice, row, {}, "", "", []))
    # A menu opens on its first entry, which should be the machine of the figure beside it.
    shown = leading(gains)["machine"].iloc[0] if len(gains) else None
    first = dict.fromkeys(one.choice[:2] for one in found)
    rank = {subject: index for index, subject in enumerate(first)}
    return sorted(
        found,
        key=lambda one: (
            one.choice[2] != one.cell["machine"],
            rank[one.choice[:2]],
            one.choice[2] != shown,
        ),
    )


def place(cell: Row) -> str:
    """The machine, with the device or runtime unless that is PyTorch on its processor."""
    target, machine = config_name(cell, "target"), cell["machine"] or "unlabelled"
    return machine if target == "cpu" else f"{machine}, {TARGETS.get(target, target)}"


def _advisable(cells: pd.DataFrame) -> pd.DataFrame:
    """Without a package's model that is only the baseline of one of ours."""
    is_accelerated = cells["strategy"].str.startswith(WITH_KERNELS)
    is_baseline = cells["upstream"] & ~is_accelerated.groupby(cells["model"]).transform("any")
    return cells[~(is_baseline & cells["family"].isin(cells.loc[~cells["upstream"], "family"]))]


def _facts(cell: Row, gain: Row | None) -> dict[str, str]:
    gains, is_eager = [], cell["strategy"] == "eager"
    speed = ratio(cell, "speedup")
    if not is_eager and speed != MISSING:
        gains.append(f"{speed} over eager")
    # A package's own model over its own eager would be the same ratio again.
    if gain and gain["upstream_best"] != f"{gain['model']}, eager":
        speed = ratio(gain, "over_best")
        # It may come from another suite, whose winner and workload are then named.
        speed += f" over {gain['package'] or 'its package'}"
        speed += f", by {gain['strategy']}" * (gain["strategy"] != cell["strategy"])
        gains.append(speed + f", on {work_of(gain)}" * (work_of(gain) != work_of(cell)))
    facts = {
        "Gain": "\n".join(gains) or "eager was not timed" * (not is_eager),
        "Step": f"{number(1e3 * cell['seconds'])} ms",
    }
    if cell["peak_bytes"] > 0:
        share = f", {times(cell['memory_ratio'])} eager's" if cell["memory_ratio"] > 0 else ""
        facts["Memory"] = f"{number(cell['peak_bytes'] / MEGABYTE)} MB" + share * (not is_eager)
    setups = []
    for cache, when in (("cold", "at first"), ("warm", "cached")):
        seconds, steps = cell[f"setup_{cache}_seconds"], cell[f"break_even_{cache}"]
        if not math.isnan(seconds):
            repaid = f", repaid by step {count(steps)}" if 0 < steps < math.inf else ""
            setups.append((f"{number(seconds, 2)} s", when + repaid))
    if setups:
        builds = cell["setup_cold_seconds"] != cell["setup_warm_seconds"]
        facts["Set-up"] = "\n".join(map(" ".join, setups)) if builds else setups[0][0]
    return {name: fact for name, fact in facts.items() if fact}


def _line(cell: Row) -> str:
    """The call that gives a user this cell, or its command where no one call does."""
    strategy, task = config_name(cell, "strategy"), config_name(cell, "task")
    target = json.loads(cell["target_config"])
    has_keys = any(f" {group}." in cell["command"] for group in ("strategy", "target"))
    if has_keys or target["name"] not in ("cpu", "cuda"):
        return cell["command"]
    if cell["upstream"]:
        is_ours = strategy.startswith(WITH_KERNELS)
        return f'model = forcebench.accelerate(model, "{strategy}")' if is_ours else cell["command"]
    if task == "md":
        skin = json.loads(cell["task_config"]).get("skin", 0.0)
        return f'atoms.calc = forcebench.Calculator(model, "{strategy}", skin={skin})'
    return f'fast = forcebench.prepare(model, "{strategy}"{", stress=True" * (task == "stress")})'


def _launch(cell: Row) -> str:
    family = FAMILIES.get(family_of(cell))
    if family and family.trainer and config_name(cell, "task").startswith("train"):
        return f"forcebench launch {family.trainer}"
    return ""


def _caveats(cell: Row) -> list[str]:
    caveats = {
        "Here `model` is forcebench's own, not the package's.": family_of(cell) in FAMILIES
        and not cell["upstream"],
        "It is an approximation.": cell["strategy"].startswith(APPROXIMATE),
        f"Workload: {work_of(cell)}.": True,
        f"Tied with {' and '.join(cell['ties'])}.": bool(cell["ties"]),
        "It is the only strategy measured here.": cell["rivals"] == 1,
        "Only two strategies were measured here.": cell["rivals"] == 2,
        "Too few processes ran for an interval.": cell["strategy"] != "eager"
        and cell["speedup"] > 0
        and math.isnan(cell["speedup_low"]),
        "The timing was noisy.": cell["noisy"],
    }
    return [text for text, holds in caveats.items() if holds]
