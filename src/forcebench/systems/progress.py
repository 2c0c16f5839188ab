"""Progress through a large input, on a terminal."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

Item = TypeVar("Item")


@contextmanager
def tracked(items: Iterable[Item], description: str) -> Iterator[Iterable[Item]]:
    """The items, under a bar that is gone before any message."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield items
        return
    text = TextColumn("{task.description}", markup=False)
    columns = BarColumn(bar_width=12), MofNCompleteColumn(), TimeElapsedColumn(), text
    with Progress(*columns, console=console, transient=True) as bar:
        yield bar.track(items, description=description)
