"""The watched cells' time and memory over commits, on one machine."""

import pandas as pd

from ..units import MEGABYTE, plural, times
from .style import FAILED, Chart, look, strategy_legend, titled_figure

_MOST_TICKS = 8


def history(series: pd.DataFrame) -> Chart:
    commits, models = list(series["commit"].unique()), sorted(set(series["model"]))
    by_cell = series.groupby("cell")["relative"]
    widest = (by_cell.max() / by_cell.min()).max()
    title = f"Over {plural(len(commits), 'commit')}"
    if widest >= 1:
        title += f", no cell's time differs by more than {times(widest)}"
    if failures := int(series["failed"].sum()):
        title += f", with {plural(failures, 'failure')}"
    figure = titled_figure(title, 1.3 + 0.95 * len(models))
    panels = figure.subplots(len(models), 2, sharex=True, squeeze=False)
    for (time, memory), model in zip(panels, models, strict=True):
        for _, rows in series[series["model"] == model].groupby("cell"):
            colour, marker = look(rows["strategy"].iloc[0])
            x, style = rows["commit"].map(commits.index), {"color": colour, "markersize": 3}
            time.plot(x, rows["relative"], marker=marker, **style)
            time.vlines(x, rows["relative_low"], rows["relative_high"], color=colour)
            memory.plot(x, rows["peak_bytes"] / MEGABYTE, marker=marker, **style)
            for place in x[rows["failed"]]:
                time.text(place, 0, "✗", color=FAILED, ha="center", va="bottom")
        time.set_ylabel(model, fontsize=8)
        for axes in (time, memory):
            axes.set_ylim(0, 1.15 * axes.get_ylim()[1])
            axes.grid(axis="y")
    panels[0, 0].set_title("step time (yardsticks)")
    panels[0, 1].set_title("peak memory (MB)")
    ticks = range(len(commits))[:: -(len(commits) // -_MOST_TICKS)]
    for axes in panels[-1]:
        axes.set_xticks(ticks, [commits[k] for k in ticks], rotation=45, ha="right", fontsize=7)
    strategy_legend(figure, series["strategy"])
    where = f"{series['machine'].iloc[0]}, {series['environment'].iloc[0]}"
    caption = (
        f"On {where}. A yardstick is fixed work that is timed after each step; a commit without "
        "one has no time. Vertical lines span the quartiles."
    )
    return Chart(f"history-{where}", title, caption, figure)
