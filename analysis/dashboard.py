"""The parts of the results page that are no plain table: the advice, the grid and the CSV."""

import math
import re
from dataclasses import dataclass
from typing import Any

import pandas as pd

from .identity import EQUAL_SUBJECT, in_order
from .listings import Row
from .tables import winners
from .units import MEGABYTE, MISSING, count, number, times

TASKS = ("forces", "stress", "train", "hvp", "md", "train_loop")
TARGETS = ("cpu", "cuda", "aoti", "onnxruntime", "ipu")
# The defaults, which a card leaves unsaid so that every model fits on the first screen.
_USUAL = re.compile(r", (float32|warm heap)\b")
_CSV = [
    *("suite", "machine", "model", "strategy", "task", "system", "workload", "target", "dtype"),
    *("threads", "atoms", "status", "reason", "processes", "noisy", "seconds", "seconds_low"),
    *("seconds_high", "speedup", "speedup_low", "speedup_high", "peak_bytes", "setup_cold_seconds"),
    *("setup_warm_seconds", "error", "tolerance", "quantity", "torch", "commit", "command"),
]


@dataclass(frozen=True)
class Advice:
    """For one machine. A card is a strategy and lines about it, or None where nothing ran."""

    hardware: str
    tasks: list[str]
    cards: dict[str, list[list[str] | None]]
    unmeasured: list[str]


def advice(table: pd.DataFrame, hardware: dict[str, str]) -> list[Advice]:
    found = []
    for machine, cells in table.groupby("machine"):
        ours = cells if cells["upstream"].all() else cells[~cells["upstream"]]
        rivals = ours.groupby(EQUAL_SUBJECT)["strategy"].transform("size")
        ranked = ours.assign(rivals=rivals, is_pytorch=ours["target"].str.match("cpu|cuda"))
        ranked["is_usual"] = (ours["dtype"] == "float32") & (ours["allocator"] == "warm")
        # Of several workloads, the one on which most strategies met.
        best = (
            winners(ranked)
            .sort_values(["rivals", "is_pytorch", "is_usual", "processes", "threads", "atoms"])
            .groupby(["model", "task"])
            .tail(1)
        )
        chosen = {(row["model"], row["task"]): _card(row) for row in best.to_dict("records")}
        tried = set(zip(ours["model"], ours["task"], strict=True))
        tasks = sorted(set(ours["task"]), key=lambda task: (*TASKS, task).index(task))
        cards = {
            model: [
                chosen.get((model, task), ["none passed"] if (model, task) in tried else None)
                for task in tasks
            ]
            for model in sorted(set(ours["model"]))
        }
        ran = cells[cells["status"] != "unavailable"]
        named = {name.partition(" ")[0] for name in (*ran["task"], *ran["target"])}
        absent = [name for name in (*TASKS, *TARGETS) if name not in named]
        found.append(Advice(hardware[str(machine)], tasks, cards, absent))
    return found


def _card(row: Row) -> list[str]:
    gain = times(row["speedup"], row["speedup_low"], row["speedup_high"])
    if math.isnan(row["speedup"]):
        gain = "eager not measured"
    elif row["strategy"] != "eager":
        gain += " over eager" + ", one process" * math.isnan(row["speedup_low"])
    memory = number(row["peak_bytes"] / MEGABYTE)
    steps = {cache: count(row[f"break_even_{cache}"]) for cache in ("cold", "warm")}
    paid = [f"{amount} {cache}" for cache, amount in steps.items() if amount != MISSING]
    lines = [
        row["strategy"],
        gain * (row["strategy"] != "eager"),
        f"{number(1e3 * row['seconds'])} ms" + f", {memory} MB" * (memory != MISSING),
        f"break-even steps: {', '.join(paid)}" * bool(paid),
        f"tied with {', '.join(row['ties'])}" * bool(row["ties"]),
        {1: "the only strategy measured", 2: "of two strategies measured"}.get(row["rivals"], ""),
        _USUAL.sub("", row["workload"]) + ", noisy" * row["noisy"],
    ]
    return list(filter(None, lines))


def grid(table: pd.DataFrame) -> dict[str, Any]:
    """For each model and strategy, how many cells passed, and those that did not."""
    strategies = in_order(table["strategy"])
    boxes = {
        key: {
            "passed": int((cells["status"] == "ok").sum()),
            "failed": cells[cells["status"] != "ok"].to_dict("records"),
            "as_declared": bool(cells["as_declared"].all()),
        }
        for key, cells in table.groupby(["model", "strategy"])
    }
    rows = {m: [boxes.get((m, s)) for s in strategies] for m in sorted(set(table["model"]))}
    return {"strategies": strategies, "rows": rows}


def as_csv(table: pd.DataFrame) -> str:
    return table[_CSV].map(_inert).to_csv(index=False, lineterminator="\n")


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return value
    text = value.replace("\r", " ")  # which the writer may leave unquoted, as the end of a row
    return f"'{text}" if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t")) else text
