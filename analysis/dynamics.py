"""The cells of `task=simulation`: ours beside each peer, on several ranks, and a model of many."""

import json
import math
from collections.abc import Sequence
from itertools import product
from operator import itemgetter

import pandas as pd

from .listings import Columns, Listing, Row, listing_of, resident_bytes
from .names import ENGINES, FAMILIES
from .tables import time_ratio
from .units import MEGABYTE, count, error, number, times

_PEERS = ENGINES | {"makers_calculator": "own calculator"}
# The cluster on paper. Every ghost is taken to come from another node, which overstates the cost.
_NODES, _RANKS_PER_NODE, _NEIGHBOURS = 64, 64, 26
_NODE_BYTES_PER_SECOND, _MESSAGE_SECONDS = 12.5e9, 2e-6
_FEWER_ATOMS = (1, 8, 64)


def listings(cells: pd.DataFrame) -> dict[str, Listing]:
    passed = cells[(cells["task.name"] == "simulation") & (cells["status"] == "ok")]
    rows = sorted(passed.to_dict("records"), key=itemgetter("family", "dtype", "model", "atoms"))
    pairs = [
        ours | {"peer": peer}
        for ours, peer in product(rows, rows)
        if ours["strategy.name"] == "auto" and peer["strategy.name"] in _PEERS
        if ours["same_subject"] == peer["same_subject"]
    ]
    ranks = sorted((row for row in rows if "ghosts" in row["metrics"]), key=_ranks)
    paired = {pair["same_subject"] for pair in pairs}
    alone = [r for r in rows if r["strategy.name"] == "auto" and r["same_subject"] not in paired]
    return {
        "dynamics": _speeds(pairs),
        "dynamics_alone": _alone(alone),
        "dynamics_memory": _memory(pairs),
        "dynamics_ranks": _on_ranks(ranks),
        "dynamics_nodes": _on_paper(ranks[-1] if ranks and _ranks(ranks[-1]) > 1 else None),
    }


def _speeds(pairs: Sequence[Row]) -> Listing:
    return listing_of(
        "A simulation's step beside the peers",
        "The force error is the root-mean-square one, relative to the forces.",
        pd.DataFrame(pairs),
        {
            "model": _model,
            "atoms": lambda r: count(r["atoms"]),
            **_pace("ours (ms)"),
            "peer": lambda r: _PEERS[r["peer"]["strategy.name"]],
            "peer (ms)": lambda r: number(1e3 * r["peer"]["seconds"]),
            "speed-up": lambda r: times(*time_ratio(r["peer"], r)),
            "force error, ours / peer": lambda r: " / ".join(
                error(side["metrics"]["force_error"]) for side in (r, r["peer"])
            ),
        },
    )


def _alone(rows: Sequence[Row]) -> Listing:
    return listing_of(
        "A simulation's step with no peer beside it",
        "The peak is the resident memory of the whole process.",
        pd.DataFrame(rows),
        {
            "model": _model,
            "atoms": lambda r: count(r["atoms"]),
            **_pace("step (ms)"),
            "peak (MB)": lambda r: number(resident_bytes(r) / MEGABYTE),
            "force error": lambda r: error(r["metrics"]["force_error"]),
        },
    )


def _memory(pairs: Sequence[Row]) -> Listing:
    def added(small: Row, large: Row) -> float:
        return (resident_bytes(large) - resident_bytes(small)) / (large["atoms"] - small["atoms"])

    sweeps: dict[str, list[Row]] = {}
    for pair in pairs:
        sweeps.setdefault(pair["same_but_size"], []).append(pair)
    rows = [
        {**large, "ours": added(small, large), "theirs": added(small["peer"], large["peer"])}
        for small, large in (sweep[-2:] for sweep in sweeps.values() if len(sweep) > 1)
        if small["atoms"] < large["atoms"]
    ]
    return listing_of(
        "Memory for each added atom",
        "From the peak resident memory of the whole process at the two largest sizes.",
        pd.DataFrame(rows),
        {
            "model": _model,
            "up to atoms": lambda r: count(r["atoms"]),
            "ours (kB)": lambda r: number(r["ours"] / 1e3),
            "peer (kB)": lambda r: number(r["theirs"] / 1e3),
            "ours over peer": lambda r: times(r["ours"] / (r["theirs"] or math.nan)),
            "peak, ours / peer (MB)": lambda r: " / ".join(
                number(resident_bytes(side) / MEGABYTE) for side in (r, r["peer"])
            ),
        },
    )


def _on_ranks(rows: Sequence[Row]) -> Listing:
    alone = {row["same_subject"]: row for row in rows if _ranks(row) == 1}

    def gain(row: Row) -> str:
        one = alone.get(row["same_subject"])
        return times(*time_ratio(one, row)) if one else ""

    return listing_of(
        "LAMMPS on several ranks",
        "The exchanges are those of the first rank in one step, timed alone.",
        pd.DataFrame(rows),
        {
            "model": _model,
            "atoms": lambda r: count(r["atoms"]),
            "ranks": lambda r: str(_ranks(r)),
            **_pace("step (ms)"),
            "over one rank": gain,
            "exchanged (MB)": lambda r: number(r["metrics"]["exchange_bytes"] / MEGABYTE),
            "exchanges (ms)": lambda r: number(1e3 * r["metrics"]["exchange_seconds"]),
        },
    )


def _on_paper(row: Row | None) -> Listing:
    return listing_of(
        f"A model, not a measurement: {_NODES} nodes",
        f"{_RANKS_PER_NODE} ranks a node, each with a cube of atoms at the measured time for each "
        f"atom and for each exchanged byte, and a network of {_NODE_BYTES_PER_SECOND / 1e9:g} GB/s "
        f"a node and {_MESSAGE_SECONDS * 1e6:g} µs a message. The load is taken to be even.",
        pd.DataFrame([_modelled(row, fewer) for fewer in _FEWER_ATOMS] if row else []),
        {
            "atoms (modelled)": lambda r: count(r["own"] * _NODES * _RANKS_PER_NODE),
            "a rank": lambda r: count(r["own"]),
            "its ghosts": lambda r: count(round(r["ghosts"])),
            "exchanges (ms)": lambda r: number(1e3 * r["talking"]),
            "step (ms)": lambda r: number(1e3 * r["seconds"]),
            "ns/day": lambda r: number(r["ns_per_day"]),
            "efficiency": lambda r: f"{1 - r['talking'] / r['seconds']:.0%}",
        },
    )


def _modelled(row: Row, fewer: int) -> Row:
    measured, density = row["metrics"], row["atoms"] / row["metrics"]["volume"]
    per_atom = (row["seconds"] - measured["exchange_seconds"]) * _ranks(row) / row["atoms"]
    own = max(round(row["atoms"] / _ranks(row) / fewer), 1)
    ghosts = density * ((own / density) ** (1 / 3) + 2 * measured["halo"]) ** 3 - own
    on_the_wire = measured["exchange_bytes"] * _RANKS_PER_NODE / _NODE_BYTES_PER_SECOND
    talking = (measured["exchange_seconds"] + on_the_wire) * ghosts / max(measured["ghosts"], 1)
    talking += measured["exchanges"] * _NEIGHBOURS * _MESSAGE_SECONDS
    seconds = own * per_atom + talking
    rate = measured["ns_per_day"] * row["seconds"] / seconds
    return {
        "own": own,
        "ghosts": ghosts,
        "talking": talking,
        "seconds": seconds,
        "ns_per_day": rate,
    }


def _pace(step_title: str) -> Columns:
    return {
        step_title: lambda r: number(1e3 * r["seconds"]),
        "ns/day": lambda r: number(r["metrics"]["ns_per_day"]),
    }


def _ranks(row: Row) -> int:
    return json.loads(row["strategy_config"]).get("ranks", 1)


def _model(row: Row) -> str:
    name = FAMILIES[row["family"]].title if row["family"] in FAMILIES else row["model"]
    name += ", 89 elements" * bool(row["settings"].get("model.foundation"))
    return name + ", float64" * (row["dtype"] == "float64")
