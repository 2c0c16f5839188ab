"""What all figures share: one colour for each strategy, plain log axes, and the title."""

import textwrap
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from ..identity import in_order

WIDTH = 6.0  # inches
FAILED = "#b3261e"
SETTINGS: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "legend.frameon": False,
    # Names come from users, and may hold dollar signs.
    "text.parse_math": False,
    # The same records give the same files.
    "svg.hashsalt": "forcebench",
}
# Okabe and Ito's palette, which colour-blind readers can tell apart.
_LOOKS = {
    "eager": ("#8c8c8c", "o"),
    "functional": ("#56b4e9", "v"),
    "compile": ("#e69f00", "s"),
    "custom_op": ("#009e73", "^"),
    "custom_op_compile": ("#0072b2", "D"),
    "compile_naive": ("#cc79a7", "P"),
    "makers_compile": ("#d55e00", "p"),
}
_OTHER_LOOKS = [("#332288", "h"), ("#999933", "<"), ("#882255", ">"), ("#000000", "*")]


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    caption: str
    figure: Figure


def look(strategy: str) -> tuple[str, str]:
    """The strategy's colour and marker, the same in every figure of every run."""
    return _LOOKS.get(strategy) or _OTHER_LOOKS[zlib.crc32(strategy.encode()) % len(_OTHER_LOOKS)]


def titled_figure(title: str, height: float, width: float = WIDTH) -> Figure:
    lines = textwrap.wrap(title, int(11 * width))
    figure = Figure(figsize=(width, height + 0.2 * len(lines)), layout="constrained")
    figure.suptitle("\n".join(lines), x=0.01, ha="left", fontsize=10, fontweight="bold")
    return figure


def strategy_legend(
    figure: Figure, strategies: Iterable[str], crosses: bool = False, columns: int = 4
) -> None:
    handles = [
        Line2D([], [], color=look(name)[0], marker=look(name)[1], linestyle="", label=name)
        for name in in_order(strategies)
    ]
    if crosses:
        handles.append(Line2D([], [], linestyle="", marker="X", color="black", label="failed"))
    figure.legend(handles=handles, loc="outside lower center", ncols=columns, fontsize=8)


def log_ticks(axis: Axis, suffix: str = "") -> None:
    """Plain numbers on a log axis whose limits are set, more of them if it is short."""
    low, high = sorted(axis.get_view_interval())
    steps = (1,) if high > 150 * low else (1, 2, 5) if high > 5 * low else (1, 1.5, 2, 3, 5, 7)
    axis.set_major_locator(LogLocator(subs=steps, numticks=8))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}{suffix}"))
