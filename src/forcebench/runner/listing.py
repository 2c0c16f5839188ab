"""`forcebench list`: every group's values, with their keys and defaults."""

from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from forcebench.core.installation import peer_python
from forcebench.errors import Unavailable
from forcebench.runner.catalog import load_defaults, load_option, options
from forcebench.runner.cells import Cell
from forcebench.runner.interpreters import peer_command
from forcebench.runner.suites import GROUPS, expand_suite, spelled
from forcebench.runner.validation import settable_keys


def print_listing(console: Console) -> None:
    defaults = load_defaults()
    for group in (*GROUPS, "suite"):
        table = Table(box=None, show_header=False)
        table.add_column(no_wrap=True)
        for name in options(group):
            mark = " (default)" if name == defaults.get(group, {}).get("name") else ""
            table.add_row(Text(name + mark), Text(_described(group, load_option(group, name))))
        console.print(group, style="bold")
        console.print(table, soft_wrap=False)
    console.print("other keys", style="bold")
    console.print(" " + _keys({k: v for k, v in defaults.items() if k not in GROUPS}))


def print_plan(cells: Sequence[Cell], console: Console) -> None:
    for cell in cells:
        required = cell.declared.required
        console.print(cell.name + (f"  declared: {required}" if required.status != "ok" else ""))
    processes = sum(cell.config["repeats"] for cell in cells)
    console.print(f"{len(cells)} cell(s) in {processes} process(es); nothing was run")


def print_table(header: list[str], rows: list[list[str]], console: Console) -> None:
    table = Table(box=None, pad_edge=False)
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    console.print(table, soft_wrap=False)


def _described(group: str, option: dict[str, Any]) -> str:
    if group == "suite":
        return f"{len(expand_suite(option))} cells. {option.get('description', '')}"
    if group == "target":
        return " ".join([_keys(option), f"({_availability(option)})"]).strip()
    missing = option.get("peer") and not peer_python(option["peer"]).exists()
    return (f"(needs `{peer_command(option['peer'])}`) " if missing else "") + _keys(option)


def _availability(target: dict[str, Any]) -> str:
    try:
        resolve_name(target["_target_"]).require()
    except Unavailable as error:
        return f"unavailable: {error}"
    return "usable here"


def _keys(option: dict[str, Any]) -> str:
    return " ".join(f"{key}={spelled(option[key])}" for key in settable_keys(option))
