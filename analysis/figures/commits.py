"""One model's watched cells: time and memory over commits, on one machine."""

import pandas as pd

from ..names import model_title
from ..units import MEGABYTE, plural, times
from .style import FAILED, Chart, look, time_and_memory

_MOST_TICKS = 6


def history(series: pd.DataFrame) -> Chart:
    first, commits = series.iloc[0], list(series["commit"].unique())
    by_cell = series.groupby("cell")["relative"]
    widest = (by_cell.max() / by_cell.min()).max()
    title = f"{model_title(first['model'])}: over {plural(len(commits), 'commit')}"
    if widest >= 1:
        title += f", no time differs by more than {times(widest)}"
    if failures := int(series["failed"].sum()):
        title += f", with {plural(failures, 'failure')}"
    figure, time, memory = time_and_memory(title, "step, in yardsticks", "peak MB")
    for _, rows in series.groupby("cell"):
        strategy, task = rows[["strategy", "task"]].iloc[0]
        x, (colour, marker) = rows["commit"].map(commits.index), look(strategy)
        time.plot(x, rows["relative"], marker=marker, color=colour, label=f"{strategy}, {task}")
        time.vlines(x, rows["relative_low"], rows["relative_high"], color=colour)
        memory.plot(x, rows["peak_bytes"] / MEGABYTE, marker=marker, color=colour)
        for place in x[rows["failed"]]:
            time.text(place, 0, "✗", color=FAILED, ha="center", va="bottom")
    for axes in (time, memory):
        axes.set_ylim(0, 1.15 * axes.get_ylim()[1])
    ticks = range(len(commits))[:: -(len(commits) // -_MOST_TICKS)]
    memory.set_xticks(ticks, [commits[k] for k in ticks], rotation=30, ha="right")
    figure.legend(loc="outside lower center", ncols=2)
    where = f"{first['machine']}, {first['environment']}"
    caption = f"On {where}. Vertical lines span the quartiles of the time in yardsticks."
    return Chart(f"history-{first['model']}-{where}", title, caption, figure)
