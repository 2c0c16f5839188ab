"""The `pitfalls` suite's records, trap by trap."""

import json
import re
import textwrap

import pandas as pd

from .listings import Listing, Row, listing_of, verbatim
from .units import error

_TWO = "name in ['tensornet_small', 'deepmd_small', 'upstream_tensornet', 'upstream_deepmd']"
_COMPILED = "way in ['compile', 'compile_naive']"
# A query for each trap, on the names of a cell's model and strategy without their keys.
SECTIONS = {
    "double_backward": f"{_TWO} and {_COMPILED} and task == 'train'",
    "recompile_limit": "task == 'screen'",
    "custom_op": "name == 'pitfall_mace_op'",
    "pme_caches": "name in ['pitfall_pme_cache', 'pme_cached'] and system == 'crystal'",
    "traces": "way == 'traced' or trap == 'fixed_point'",
    "cut_off": (
        "way in ['forward_mode', 'functional'] or (trap not in ['', 'fixed_point'])"
        " or (name == 'schnet_small' and way == 'custom_op')"
    ),
    "padding": "name == 'pitfall_padding'",
    "accelerator": "way == 'like_poptorch'",
}
_SWITCHES = ("trap", "backward", "detach", "retain_graph", "mask_first")


def named(cells: pd.DataFrame) -> pd.DataFrame:
    """Adds the model's `name` and `trap`, and the strategy's name as `way`."""
    models, strategies = (
        cells[f"{group}_config"].map(json.loads) for group in ("model", "strategy")
    )
    return cells.assign(
        name=[model["name"] for model in models],
        trap=[model.get("trap", "") for model in models],
        way=[strategy["name"] for strategy in strategies],
        failed=cells["status"] != "ok",
    )


def section(cells: pd.DataFrame, name: str) -> Listing:
    chosen = (
        named(cells).query(SECTIONS[name]).sort_values("failed", ascending=False, kind="stable")
    )
    columns = {
        "model": lambda r: _with_keys(r["model_config"], _SWITCHES),
        "strategy": lambda r: _with_keys(
            r["strategy_config"], tuple(json.loads(r["strategy_config"]))
        ),
        **verbatim("task", "status"),
        "error, or message": _outcome,
    }
    return listing_of(
        name.replace("_", " ").capitalize().replace("Pme", "PME"), "", chosen, columns
    )


def _with_keys(config: str, keys: tuple[str, ...]) -> str:
    """Its name, and those of `keys` that are set. Only `dynamic` says something by being false."""
    values = json.loads(config)
    shown = [key for key in keys if key != "name" and (values.get(key) or key == "dynamic")]
    return " ".join([values["name"], *(f"{key}={str(values[key]).lower()}" for key in shown)])


def _outcome(row: Row) -> str:
    if row["status"] in ("ok", "wrong"):
        quantity = "forces" if row["quantity"] == "finite_differences" else row["quantity"]
        return f"{error(row['error'])} in {quantity}"
    return textwrap.shorten(re.sub(r"^RuntimeError: ", "", row["reason"]), 84, placeholder=" …")
