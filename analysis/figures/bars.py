"""A few bars from zero under a title. The site sets them as text, and the docs get a drawing."""

import math
import textwrap
from dataclasses import dataclass

from ..listings import Row
from .style import FAILED, Chart, titled_figure


@dataclass(frozen=True)
class Bar:
    cell: Row
    label: str
    text: str
    colour: str
    value: float  # NaN for a cell that failed
    low: float = math.nan
    high: float = math.nan


@dataclass(frozen=True)
class Bars:
    title: str
    caption: str
    bars: list[Bar]
    mark: float = math.nan  # where a dashed line stands

    @property
    def end(self) -> float:
        reached = [self.mark, *(x for bar in self.bars for x in (bar.value, bar.high))]
        return max((x for x in reached if x > 0), default=1.0)


def drawn(name: str, bars: Bars) -> Chart:
    caption = textwrap.wrap(bars.caption, 100)
    figure = titled_figure(bars.title, 0.3 + 0.24 * len(bars.bars) + 0.15 * len(caption))
    figure.supxlabel("\n".join(caption), x=0.01, ha="left", size=8)
    axes = figure.add_subplot(frame_on=False, xticks=[])
    for y, bar in enumerate(bars.bars):
        axes.barh(y, bar.value, height=0.65, color=bar.colour)
        axes.plot([bar.low, bar.high], [y, y], color="black", linewidth=0.9, marker="|")
        passed = bar.cell["status"] == "ok"
        text, colour = (bar.text, "black") if passed else (f"✗ {bar.cell['status']}", FAILED)
        axes.text(1.03 * bars.end, y, text, va="center_baseline", color=colour)
    if bars.mark > 0:
        axes.axvline(bars.mark, color="black", linewidth=0.8, linestyle="--")
    axes.set_yticks(range(len(bars.bars)), [bar.label for bar in bars.bars])
    axes.set(xlim=(0, 1.01 * bars.end), ylim=(len(bars.bars) - 0.5, -0.5))
    axes.tick_params(length=0)
    return Chart(name, bars.title, bars.caption, figure)
