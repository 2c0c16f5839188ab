"""What all figures share: one colour for each strategy, plain log axes, and the title."""

import textwrap
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import cycle
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from ..identity import in_order

WIDTH = 6.0  # inches
_PHONE_WIDTH = 3.7  # fills a screen of 390 pixels without shrinking the text
FAILED, _GRID = "#b3261e", "#e4e4e4"
GAIN = "#5b8bb5"  # for a bar that stands for the best of several strategies
_IN_THE_DARK = {"#ffffff": "#14171a", "#000000": "#e6e8ea", _GRID: "#343a40", FAILED: "#ff8f85"}
# Goes into each drawing's style sheet, so that one file serves both colour schemes.
DARK_SCHEME = "@media (prefers-color-scheme: dark){{svg{{fill:{}}}{}}}".format(
    _IN_THE_DARK["#000000"],
    "".join(
        f'[style*="{part}: {light}"]{{{part}:{dark}!important}}'
        for light, dark in _IN_THE_DARK.items()
        for part in ("fill", "stroke")
    ),
)
SETTINGS: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": _GRID,
    "legend.frameon": False,
    "legend.columnspacing": 1.0,
    "legend.handletextpad": 0.4,
    "lines.markersize": 4,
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
    "tabulated": ("#999933", "<"),
    "tabulated_compile": ("#882255", ">"),
    "auto": ("#332288", "*"),
    "compile_naive": ("#cc79a7", "P"),
    "makers_compile": ("#d55e00", "p"),
}
_OTHER_LOOKS = [("#8877dd", "h"), ("#ddcc77", "d"), ("#cc6677", "X"), ("#44aa99", "*")]


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    caption: str
    figure: Figure


def look(strategy: str) -> tuple[str, str]:
    """The strategy's colour and marker, the same in every figure of every run."""
    return _LOOKS.get(strategy) or _OTHER_LOOKS[zlib.crc32(strategy.encode()) % len(_OTHER_LOOKS)]


def line_looks(names: Iterable[str], kind: str) -> dict[str, dict[str, Any]]:
    """A style for each line. Strategies keep their looks; other lines take them in turn."""
    turns = cycle([*_OTHER_LOOKS[:3], *list(_LOOKS.values())[1:]])
    looks = {
        name: look(name) if kind == "strategy" else next(turns) for name in dict.fromkeys(names)
    }
    return {name: {"color": colour, "marker": marker} for name, (colour, marker) in looks.items()}


def titled_figure(title: str, height: float, width: float = WIDTH) -> Figure:
    lines = textwrap.wrap(title, int(11 * width))
    figure = Figure(figsize=(width, height + 0.2 * len(lines)), layout="constrained")
    figure.suptitle("\n".join(lines), x=0.01, ha="left", fontsize=10, fontweight="bold")
    return figure


def time_and_memory(title: str, *labels: str) -> tuple[Figure, Axes, Axes]:
    """Two panels over one horizontal axis, as narrow as a phone."""
    figure = titled_figure(title, 4.2, _PHONE_WIDTH)
    time, memory = figure.subplots(2, sharex=True)
    for axes, label in zip((time, memory), labels, strict=True):
        axes.set_ylabel(label)
        axes.grid()
    return figure, time, memory


def strategy_legend(figure: Figure, strategies: Iterable[str], columns: int) -> None:
    handles = [
        Line2D([], [], color=look(name)[0], marker=look(name)[1], linestyle="", label=name)
        for name in in_order(strategies)
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=columns, fontsize=8)


def log_ticks(axis: Axis, suffix: str = "") -> None:
    """Plain numbers on a log axis whose limits are set, more of them if it is short."""
    low, high = sorted(axis.get_view_interval())
    steps = (1,) if high > 150 * low else (1, 2, 5) if high > 5 * low else (1, 1.5, 2, 3, 5, 7)
    axis.set_major_locator(LogLocator(subs=steps, numticks=8))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}{suffix}"))
