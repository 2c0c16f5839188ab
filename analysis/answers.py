"""One answer for each model, task and machine: the fastest right strategy, and how to use it."""

import math
import re
from dataclasses import dataclass, field

import pandas as pd

from .gains import leading
from .identity import EQUAL_SUBJECT, WITH_KERNELS
from .listings import Row, ratio
from .names import ENGINES, FAMILIES, TARGETS, config_name, family_of, rival_of, work_of
from .tables import winners
from .units import MEGABYTE, MISSING, count, number, times

_MOVING = ("simulation", "nve", "md")
SIMULATION = (*_MOVING, "stress", "forces")
_IN_TORCH = ("cpu", "cuda")


@dataclass(frozen=True)
class Answer:
    choice: tuple[str, str, str]  # model, task and machine
    cell: Row  # the winner, or a failed cell where none passed
    verdict: str = "No strategy passed"
    facts: dict[str, str] = field(default_factory=dict)
    lines: dict[str, str] = field(default_factory=dict)  # to paste, by their captions
    launch: str = ""
    commands: str = ""  # that measure its facts again
    caveats: list[str] = field(default_factory=list)
    pages: list[str] = field(default_factory=list)  # of the manual


def answers(cells: pd.DataFrame, gains: pd.DataFrame, simulates: bool = False) -> list[Answer]:
    """Of several workloads, the answer is for the one on which most strategies met."""
    cells = _advisable(cells.assign(place=list(map(place, cells.to_dict("records")))))
    subjects = cells.groupby(EQUAL_SUBJECT)
    cells = cells.assign(
        rivals=subjects["strategy"].transform("size"),
        timed=subjects["seconds"].transform("count"),
        is_usual=(cells["dtype"] == "float32") & (cells["allocator"] == "warm"),
    )
    preference = ["rivals", "is_usual", "processes", "threads", "atoms"]
    best = {
        (row["model"], row["task"], row["place"]): row
        for row in winners(cells).sort_values(preference).to_dict("records")
    }
    timed = cells[cells["seconds"].notna() & ~cells["approximate"]].sort_values("seconds")
    exact = {row["same_subject"]: row for row in timed[::-1].to_dict("records")}
    over_package = {
        (row["model"], row["task"], place(row)): row
        for row in gains.to_dict("records")
        if row["rank"] == 0 and row["status"] == "ok"
    }
    found = []
    for row in cells.drop_duplicates(["model", "task", "place"]).to_dict("records"):
        choice = (row["model"], row["task"], row["place"])
        if cell := best.get(choice):
            others = exact.get(cell["same_subject"]), over_package.get(choice)
            found.append(_answer(choice, cell, *others, simulates))
        elif row["status"] != "ok":  # a converted record may have passed without being timed
            found.append(Answer(choice, row))
    # A menu opens on its first entry, which should be the machine of the figure beside it.
    shown = leading(gains)["machine"].iloc[0] if len(gains) else None
    first = dict.fromkeys(one.choice[:2] for one in found)
    rank = {subject: index for index, subject in enumerate(first)}
    return sorted(
        found,
        key=lambda one: (
            one.choice[2] != one.cell["machine"],
            simulates and SIMULATION.index(config_name(one.cell, "task")),
            rank[one.choice[:2]],
            one.choice[2] != shown,
        ),
    )


def _answer(
    choice: tuple[str, str, str], cell: Row, exact: Row | None, gain: Row | None, simulates: bool
) -> Answer:
    facts, task = _facts(cell, gain), config_name(cell, "task")
    is_baseline = cell["strategy"] == "eager" and cell["timed"] == 1
    lines = {"": _line(cell, simulates)}
    if is_baseline:
        wider = _together(cell, "auto")
        lines = {"To compare it with ours:": wider} if wider != cell["command"] else {}
    if cell["approximate"]:
        facts["Exact"] = "none was timed on this workload"
    if cell["approximate"] and exact:
        speed = f", {ratio(exact, 'speedup')} over eager" * (exact["speedup"] > 0)
        facts["Exact"] = f"{exact['strategy']}, {number(1e3 * exact['seconds'])} ms"
        facts["Exact"] += speed * (exact["strategy"] != "eager")
        lines["Without the approximation:"] = _line(exact, simulates)
    rivals = ["eager"] * (cell["speedup"] > 0) + ([exact["strategy.name"]] if exact else [])
    commands = [_together(cell, *rivals)]
    if gain:
        commands += [
            x for x in (gain["command"], *gain["upstream_commands"]) if x != cell["command"]
        ]
        commands.append("forcebench report results/local")
    pages = ["simulation"] * (simulates or task in _MOVING) + ["strategies"]
    pages.append("accelerate" if cell["upstream"] or _launch(cell) else "own-model")
    text, caveats = "\n".join(dict.fromkeys(commands)), _caveats(cell)
    lines = {caption: line for caption, line in lines.items() if line}
    return Answer(choice, cell, _verdict(cell), facts, lines, _launch(cell), text, caveats, pages)


def _verdict(cell: Row) -> str:
    if cell["strategy"] in ENGINES:
        name = ENGINES[cell["strategy"]]
        return f"{name} is fastest" if cell["timed"] > 1 else f"Only {name} was timed"
    if cell["strategy"] == "eager":
        if cell["timed"] > 1:
            return "Nothing timed here beats `eager`"
        return "Only `eager` passed" if cell["rivals"] > 1 else "Only the baseline was timed"
    if "eager" in cell["ties"]:
        return f"`{cell['strategy']}` ties with `eager`"
    return f"Use `{cell['strategy']}`"


def _together(cell: Row, *strategies: str) -> str:
    """The cell's command, with other strategies taking turns. Their keys are not the cell's."""
    names = dict.fromkeys([cell["strategy.name"], *strategies])
    if len(names) == 1 or " strategy." in cell["command"] or cell["target.name"] not in _IN_TORCH:
        return cell["command"]
    swept = re.sub(r" strategy=\w+", f" strategy={','.join(names)}", cell["command"], count=1)
    return swept.replace("forcebench run ", "forcebench run -m ", 1)


def place(cell: Row) -> str:
    """The machine, with the device or runtime unless that is PyTorch on its processor."""
    target, machine = config_name(cell, "target"), cell["machine"] or "unlabelled"
    return machine if target == "cpu" else f"{machine}, {TARGETS.get(target, target)}"


def _advisable(cells: pd.DataFrame) -> pd.DataFrame:
    """Without a package's model that is only the baseline of one of ours."""
    is_accelerated = cells["strategy"].str.startswith(WITH_KERNELS)
    choices = [cells[name] for name in ("model", "task", "place")]
    is_baseline = cells["upstream"] & ~is_accelerated.groupby(choices).transform("any")
    return cells[~(is_baseline & cells["family"].isin(cells.loc[~cells["upstream"], "family"]))]


def _facts(cell: Row, gain: Row | None) -> dict[str, str]:
    gains, is_eager = [], cell["strategy"] == "eager"
    speed, has_eager = ratio(cell, "speedup"), not is_eager and cell["task.name"] != "simulation"
    if not is_eager and speed != MISSING:
        gains.append(f"{speed} over eager")
    # A package's own model over its own eager would be the same ratio again.
    if gain and gain["upstream_best"] != f"{gain['model']}, eager":
        speed = ratio(gain, "over_best")
        # It may come from another suite, whose winner and workload are then named.
        speed += f" over {rival_of(gain)}"
        speed += f", by {gain['strategy']}" * (gain["strategy"] != cell["strategy"])
        gains.append(speed + f", on {work_of(gain)}" * (work_of(gain) != work_of(cell)))
    facts = {
        "Gain": "\n".join(gains) or "eager was not timed" * has_eager,
        "Step": f"{number(1e3 * cell['seconds'])} ms",
    }
    if days := cell["metrics"].get("ns_per_day"):
        facts["Step"] += f", {number(days)} ns a day"
    if cell["peak_bytes"] > 0:
        share = f", {times(cell['memory_ratio'])} eager's" if cell["memory_ratio"] > 0 else ""
        facts["Memory"] = f"{number(cell['peak_bytes'] / MEGABYTE)} MB" + share * (not is_eager)
        if gain and gain["upstream_peak_bytes"] > 0:
            theirs = f"{number(gain['upstream_peak_bytes'] / MEGABYTE)} MB"
            facts["Memory"] += f"\n{theirs} in {gain['package'] or 'its package'}"
            facts["Memory"] += f", on {work_of(gain)}" * (work_of(gain) != work_of(cell))
    setups = []
    for cache, when in (("cold", "at first"), ("warm", "cached")):
        seconds, steps = cell[f"setup_{cache}_seconds"], cell[f"break_even_{cache}"]
        if not math.isnan(seconds):
            repaid = f", repaid by step {count(steps)}" if 0 < steps < math.inf else ""
            repaid *= "eager" not in cell["ties"]
            setups.append((f"{number(seconds, 2)} s", when + repaid))
    if setups:
        builds = cell["setup_cold_seconds"] != cell["setup_warm_seconds"]
        facts["Set-up"] = "\n".join(map(" ".join, setups)) if builds else setups[0][0]
    return {name: fact for name, fact in facts.items() if fact}


def _line(cell: Row, simulates: bool) -> str:
    """The call that gives a user this cell. Empty where no one call does."""
    strategy, task = config_name(cell, "strategy"), config_name(cell, "task")
    has_keys = any(f" {group}." in cell["command"] for group in ("strategy", "target"))
    if has_keys or cell["target.name"] not in _IN_TORCH:
        return ""
    if task == "simulation":
        model = 'forcebench.load("CHECKPOINT", trust=True)' if cell["upstream"] else "model"
        return f"atoms.calc = forcebench.Calculator({model})" * (strategy == "auto")
    if cell["upstream"]:
        is_ours = strategy.startswith(WITH_KERNELS)
        return f'model = forcebench.accelerate(model, "{strategy}")' * is_ours
    if simulates or task in _MOVING:
        skin = f", skin={cell['settings']['task.skin']}" if "task.skin" in cell["settings"] else ""
        return f'atoms.calc = forcebench.Calculator(model, "{strategy}"{skin})'
    if task == "hessian":
        return f'matrix = forcebench.hessian(model, atoms, "{strategy}")'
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
        "It is an approximation.": cell["approximate"],
        "`auto` may read tables, an approximation within the same limits.": not cell["approximate"]
        and (cell["strategy"], cell["task.name"]) == ("auto", "simulation"),
        f"Workload: {work_of(cell)}.": True,
        f"Tied with {' and '.join(cell['ties'])}.": bool(cell["ties"]),
        "It is the only strategy measured here.": cell["rivals"] == 1
        and cell["strategy"] != "eager",
        "Only two strategies were measured here.": cell["rivals"] == 2,
        "Too few processes ran for an interval.": cell["strategy"] != "eager"
        and cell["speedup"] > 0
        and math.isnan(cell["speedup_low"]),
        "The timing was noisy.": cell["noisy"],
    }
    return [text for text, holds in caveats.items() if holds]
