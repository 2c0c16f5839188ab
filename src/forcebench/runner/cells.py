"""From jobs and suites to a list of validated cells."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from forcebench.errors import InputError
from forcebench.runner.catalog import load_defaults, load_option, options, unknown
from forcebench.runner.outcomes import Declaration, declaration
from forcebench.runner.suites import GROUPS, Entry, Settings, cell_name, expand_suite
from forcebench.runner.validation import (
    architecture_keys,
    check_combination,
    checked_option,
    drop_unset_keys,
    set_value,
)

# The upstream environments are an optional install, so their absence is no surprise.
_WITHOUT_PEERS = {"status": "unavailable", "reason": "is not built", "optional": True}


@dataclass(frozen=True, eq=False)
class Cell:
    name: str
    axes: dict[str, str]
    config: dict[str, Any]
    declared: Declaration

    @property
    def family(self) -> str:
        return self.config["model"].get("family") or self.axes["model"]


def plan(jobs: Sequence[Settings]) -> list[Cell]:
    """The cells of all the jobs, each once."""
    cells: dict[str, Cell] = {}
    for job in jobs:
        for entry in _entries(job):
            cell = build_cell(entry)
            cells.setdefault(json.dumps(cell.config, sort_keys=True), cell)
    if not cells:
        named = " ".join(f"{key}={jobs[0][key]}" for key in GROUPS if key in jobs[0])
        raise InputError(f"suite {jobs[0]['suite']} has no cell with {named}")
    if len({cell.config["out"] for cell in cells.values()}) > 1:
        raise InputError("the cells of one run share one folder, but out differs between them")
    return list(cells.values())


def build_cell(entry: Entry) -> Cell:
    config = load_defaults()
    settings = {group: config[group]["name"] for group in GROUPS if group != "target"}
    settings |= entry.settings
    for group in GROUPS:
        config[group] = checked_option(group, settings.get(group, config[group]["name"]))
    for key, value in settings.items():
        if key not in GROUPS:
            set_value(config, key, value)
    config = _interpolated(config)
    check_combination(config, settings)
    drop_unset_keys(config)
    if config["model"].get("checkpoint"):
        # The file fixes the architecture, so the preset's sizes would misdescribe the cell.
        for key in architecture_keys(config["model"]):
            del config["model"][key]

    rules = list(entry.expect)
    for group in GROUPS:
        listed = config[group].pop("expect", None) or []
        rules += listed if isinstance(listed, list) else [listed]
    if config["model"].get("peer") and not config["python"]:
        rules.append(_WITHOUT_PEERS)
    axes = {group: config[group]["name"] for group in GROUPS} | {"dtype": config["dtype"]}
    return Cell(cell_name(settings), axes, config, declaration(axes, rules))


def _entries(job: Settings) -> list[Entry]:
    """A group that the suite names narrows it; any other setting applies to all its cells."""
    settings = {key: value for key, value in job.items() if key != "suite"}
    if job.get("suite") is None:
        return [Entry(settings, [])]
    entries = expand_suite(suite := load_option("suite", job["suite"]))
    if (own := suite.get("overrides", {}).get("target")) and settings.get("target", own) != own:
        # A suite for one target can be rehearsed on another, without the keys of its own.
        entries = [
            Entry({k: v for k, v in given.items() if k.split(".")[0] != "target"}, expect)
            for given, expect in entries
        ]
    chosen = {group: settings[group] for group in GROUPS if group in settings}
    for group, name in chosen.items():
        present = list(dict.fromkeys(entry.settings.get(group) for entry in entries))
        if name not in options(group):
            raise unknown(group, name, options(group))
        if None not in present and name not in present:
            raise unknown(f"{group} for suite {job['suite']}:", name, present)
    return [
        Entry(entry.settings | settings, entry.expect)
        for entry in entries
        if all(entry.settings.get(group, name) == name for group, name in chosen.items())
    ]


_RESOLVER_CACHE = OmegaConf.create()


def _interpolated(config: dict[str, Any]) -> dict[str, Any]:
    if "${" not in json.dumps(config):
        return config
    try:
        node = OmegaConf.create(config)
        # One cache for all cells, so that `${now:...}` is one moment.
        OmegaConf.copy_cache(_RESOLVER_CACHE, node)
        resolved = OmegaConf.to_container(node, resolve=True)
        OmegaConf.copy_cache(node, _RESOLVER_CACHE)
    except OmegaConfBaseException as error:
        raise InputError(f"cannot resolve the config: {str(error).splitlines()[0]}") from error
    return cast(dict[str, Any], resolved)
