"""The `pitfalls` suite's records, trap by trap."""

import json
import math
import re
import textwrap
from functools import partial
from operator import itemgetter

import pandas as pd

from .identity import EQUAL_SUBJECT
from .listings import Columns, Listing, Row, listing_of, verbatim, worst_error
from .tables import time_ratio
from .units import MEGABYTE, error, number, times

_TWO = "name in ['tensornet_small', 'deepmd_small', 'upstream_tensornet', 'upstream_deepmd']"
_COMPILED = "way in ['compile', 'compile_naive']"
# A query for each trap, on the names of a cell's model and strategy without their keys.
SECTIONS = {
    "double_backward": f"{_TWO} and {_COMPILED} and task == 'train'",
    "recompile_limit": "task == 'screen'",
    "custom_op": "name == 'pitfall_mace_op'",
    "pme_caches": "name in ['pitfall_pme_cache', 'pme_cached'] and system == 'crystal'",
    "torch_pme_caches": (
        "(name == 'pitfall_torchpme_cache' or way == 'cached_filter') and system == 'crystal'"
    ),
    "torch_pme_gain": "way == 'cached_filter' and system == 'water'",
    "scatter_order": "name == 'upstream_dpa3' and way == 'makers_compile' and task == 'train'",
    "dpa3_profile": "name == 'upstream_dpa3' and profiled",
    "traces": "way == 'traced' or trap == 'fixed_point'",
    "cut_off": (
        "way in ['forward_mode', 'functional'] or (trap not in ['', 'fixed_point'])"
        " or (name == 'schnet_small' and way == 'custom_op')"
    ),
    "padding": "name == 'pitfall_padding'",
    "accelerator": "way == 'like_poptorch'",
}
_SWITCHES = ("trap", "backward", "detach", "retain_graph", "mask_first")
_PARTS = {
    "products": "matrix products",
    "indexing": "gathers and scatters",
    "other_operations": "other ATen ops",
    "outside_operations": "generated loops and Python",
}


def named(cells: pd.DataFrame) -> pd.DataFrame:
    """Adds the model's `name` and `trap`, and the strategy's name as `way`."""
    return cells.assign(
        name=cells["model.name"],
        trap=[keys.get("model.trap", "") for keys in cells["settings"]],
        way=cells["strategy.name"],
        failed=cells["status"] != "ok",
        profiled=["profile_products_seconds" in metrics for metrics in cells["metrics"]],
    )


def section(cells: pd.DataFrame, name: str) -> Listing:
    chosen = (
        named(cells).query(SECTIONS[name]).sort_values("failed", ascending=False, kind="stable")
    )
    columns = {"torch_pme_gain": _gain, "dpa3_profile": _profile}.get(name, _verdict)(cells)
    return listing_of(title(name), "", chosen, columns)


def title(name: str) -> str:
    words = name.replace("_", " ").capitalize().replace("Pme", "PME").replace("Dpa3", "DPA-3")
    return words.replace("Torch pme", "torch-pme")


def _verdict(cells: pd.DataFrame) -> Columns:
    return {
        "model": model_with_switches,
        "strategy": strategy_with_keys,
        **verbatim("task", "status"),
        "error, or message": _outcome,
    }


def _gain(cells: pd.DataFrame) -> Columns:
    subject = itemgetter(*EQUAL_SUBJECT)
    eager = {subject(row): row for row in cells.query("strategy == 'eager'").to_dict("records")}

    def gain(row: Row) -> str:
        plain = eager.get(subject(row))
        return times(*time_ratio(plain, row, "relative")) if plain else ""

    return {
        "interpolation": lambda r: r["settings"]["model.interpolation"],
        **verbatim("task"),
        "plain (ms)": lambda r: number(1e3 * eager.get(subject(r), {}).get("seconds", math.nan)),
        "gain from the cache": gain,
        "error": lambda r: error(r["error"]),
    }


def _profile(cells: pd.DataFrame) -> Columns:
    def milliseconds(part: str, row: Row) -> str:
        return number(1e3 * row["metrics"][f"profile_{part}_seconds"])

    return {
        "strategy": strategy_with_keys,
        "step (ms)": lambda r: number(1e3 * r["seconds"]),
        **{heading: partial(milliseconds, part) for part, heading in _PARTS.items()},
        "GFLOP": lambda r: number(r["matmul_flops"] / 1e9),
        "peak (MB)": lambda r: number(r["peak_bytes"] / MEGABYTE),
    }


def model_with_switches(row: Row) -> str:
    return _with_keys(row["model_config"], _SWITCHES)


def strategy_with_keys(row: Row) -> str:
    keys = [key for key in json.loads(row["strategy_config"]) if key != "_target_"]
    return _with_keys(row["strategy_config"], tuple(keys))


def _with_keys(config: str, keys: tuple[str, ...]) -> str:
    """Its name, and those of `keys` that are set. Only `dynamic` says something by being false."""
    values = json.loads(config)
    shown = [key for key in keys if key != "name" and (values.get(key) or key == "dynamic")]
    return " ".join([values["name"], *(f"{key}={str(values[key]).lower()}" for key in shown)])


def _outcome(row: Row) -> str:
    if row["status"] in ("ok", "wrong"):
        return worst_error(row)
    return textwrap.shorten(re.sub(r"^RuntimeError: ", "", row["reason"]), 84, placeholder=" …")
