"""The study's figures: each route's speed over eager, one group of points for each subject."""

import numpy as np
import pandas as pd

from ..identity import in_order
from ..names import model_title
from ..units import times
from .style import FAILED, Chart, log_ticks, look, strategy_legend, titled_figure


def routes(cells: pd.DataFrame) -> Chart:
    best = cells.groupby("model")["speedup"].max()
    title = (
        f"Force training runs {times(best.min())} to {times(best.max())} as fast as eager PyTorch "
        "by each family's best route that passes, tabulated ones included"
    )
    return _points("study-train", title, cells, cells["model"].map(model_title))


def conditions(cells: pd.DataFrame) -> Chart:
    gains = cells.query("strategy != 'eager'").groupby(["model", "strategy"])["speedup"]
    title = (
        "Precision, allocator and threads move a route's gain by a factor of up to "
        f"{(gains.max() / gains.min()).max():.1f}"
    )
    settings = cells["condition"].replace({"one_thread": "1 thread", "stock": "stock heap"})
    labels = cells["model"].map(model_title) + "\n" + settings
    return _points("study-conditions", title, cells, labels)


def _points(name: str, title: str, cells: pd.DataFrame, labels: "pd.Series[str]") -> Chart:
    subjects = list(labels.unique())
    strategies = in_order(set(cells["strategy"]) - {"eager"})
    offsets = dict(zip(strategies, np.linspace(-0.5, 0.5, len(strategies) + 4)[2:-2], strict=True))
    figure = titled_figure(title, 2.7, width=max(7.0, 0.72 * len(subjects)))
    axes = figure.add_subplot(yscale="log")
    for label, cell in zip(labels, cells.to_dict("records"), strict=True):
        if cell["strategy"] == "eager":
            continue
        x = subjects.index(label) + offsets[cell["strategy"]]
        colour, marker = look(cell["strategy"])
        if cell["status"] == "ok":
            axes.vlines(x, cell["speedup_low"], cell["speedup_high"], color=colour)
            axes.plot(x, cell["speedup"], marker, color=colour, markersize=5)
        else:
            axes.plot(x, 1, marker, color=colour, markersize=5, alpha=0.4)
            place = {"ha": "center", "va": "bottom", "rotation": 90, "size": 8, "color": FAILED}
            axes.text(x, 1.08, f"✗ {cell['status']}", **place)  # type: ignore[arg-type]
    axes.axhline(1, color=look("eager")[0], linewidth=1, zorder=0)
    axes.set_xticks(range(len(subjects)), subjects, fontsize=9 if len(subjects) < 8 else 7)
    axes.set(xlim=(-0.5, len(subjects) - 0.5), ylabel="speed over eager (up is faster)")
    axes.tick_params(axis="x", length=0)
    axes.grid(axis="y")
    log_ticks(axes.yaxis, "×")
    strategy_legend(figure, strategies, columns=min(len(strategies), 4))
    return Chart(name, title, "Lines span the 95 % intervals.", figure)
