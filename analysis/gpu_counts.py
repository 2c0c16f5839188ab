"""What a training step would ask of a GPU, from `make gpu-counts`."""

import json
from pathlib import Path

import pandas as pd

from .listings import Listing, Row, listing_of, verbatim
from .units import count, number


def _read(folder: Path) -> list[Row]:
    return [json.loads(path.read_text(encoding="utf-8")) for path in sorted(folder.glob("*.json"))]


def trainings(folder: Path) -> Listing:
    return listing_of(
        "Shuffled trainings, as far as a CPU can tell",
        "",
        pd.DataFrame(_read(folder / "trainings")),
        {
            **verbatim("model", "data"),
            "batch": lambda r: count(r["batch_size"]),
            "steps": lambda r: count(r["steps"]),
            "captures": lambda r: count(r["captures"]),
            "replayed after the first epoch": lambda r: f"{r['replayed_after_first_epoch']:.2%}",
            "padded edges": lambda r: f"{r['padding']:.1%}",
            "guard's launches": lambda r: count(r["guard_ops"]),
            "guard's waits": lambda r: count(r["guard_waits"]),
        },
    )


def listing(folder: Path) -> Listing:
    records = _read(folder)
    records.sort(key=lambda record: (record["model"], record["strategy"]))
    return listing_of(
        "A training step, as far as a CPU can tell",
        "",
        pd.DataFrame(records),
        {
            **verbatim("model", "strategy"),
            "launches": lambda r: count(sum(r["launches"].values())),
            "products": lambda r: count(r["launches"].get("products", 0)),
            "ours": lambda r: count(r["launches"]["ours"]),
            "waits": lambda r: count(len(r["waits"])),
            "kB a pair": lambda r: number(r["bytes"] / r["pairs"] / 1e3),
            "atomic adds": lambda r: count(_most(r, "atomics")),
            "registers": lambda r: " / ".join(str(_most(r, "registers", x)) for x in r["kernels"]),
            "spilled bytes": lambda r: count(_most(r, "spilled_bytes")),
        },
    )


def _most(record: Row, field: str, *architectures: str) -> int:
    kernels = record["kernels"]
    return max(kernel[field] for name in architectures or kernels for kernel in kernels[name])
