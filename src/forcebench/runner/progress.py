"""A line for each finished process and, on a terminal, a bar under them."""

from statistics import median
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from forcebench.records import Record


def make_console() -> Console:
    console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = 200  # a log has no edge to squeeze a table against
    return console


def status_text(status: str, as_declared: bool) -> Text:
    if not as_declared:
        return Text(f"{status} (unexpected)", "bold red")
    return Text(status, "green" if status == "ok" else "yellow")


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.{0 if seconds >= 0.1 else 1 if seconds >= 0.01 else 2}f}"


class ProgressDisplay:
    def __init__(self, console: Console, total: int) -> None:
        self._console, self._total = console, total
        self._done = self._reused = 0
        self._waited = False
        self._bar = Progress(
            BarColumn(bar_width=12),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            disable=not console.is_terminal,
            # Drawing takes a core from the worker that is being timed.
            refresh_per_second=1,
        )
        self._task = self._bar.add_task("", total=total)

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()
        if self._reused:
            self._console.print(
                f"Reused {self._reused} record(s) whose code, config, input and environment are "
                "unchanged; resume=false measures again"
            )

    def wait(self) -> None:
        if not self._waited:
            self._console.print("Taking turns with another forcebench run on this machine")
        self._waited = True

    def start(self, label: str) -> None:
        self._bar.update(self._task, description=label, refresh=True)

    def finish(self, label: str, record: Record, reused: bool) -> None:
        outcome = status_text(record["status"], record["status"] == record["expected"])
        time = f" {milliseconds(median(record['seconds']))} ms" if record["status"] == "ok" else ""
        self._reused += reused
        self._line(
            label,
            Text.assemble(
                outcome,
                time,
                (" (noisy)" * bool(record["noisy"]), "yellow"),
                (" (reused)" * reused, "dim"),
            ),
        )

    def refuse(self, label: str) -> None:
        self._line(label, Text("bad input", "bold red"))

    def add(self, processes: int) -> None:
        """More for a ratio that is still wide, and fewer after a failure."""
        self._total += processes
        self._bar.update(self._task, total=self._total)

    def _line(self, label: str, outcome: Text) -> None:
        self._done += 1
        self._bar.update(self._task, completed=self._done)
        count = f"[{self._done:>{len(str(self._total))}}/{self._total}]"
        self._console.print(Text.assemble((count, "dim"), f" {label}  ", outcome))
