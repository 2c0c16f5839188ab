"""One model's watched cells: time and memory over commits, on one machine."""

import textwrap

import pandas as pd

from ..names import model_title
from ..units import MEGABYTE, plural, times
from .style import FAILED, Chart, line_looks, time_and_memory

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
    cells = series.drop_duplicates("cell")
    by = "strategy" if cells["strategy"].is_unique else "label"
    looks = line_looks(cells[by], by)
    for label, rows in series.groupby("label"):
        x, style = rows["commit"].map(commits.index), looks[rows[by].iloc[0]]
        time.plot(x, rows["relative"], label=textwrap.fill(str(label), 50), **style)
        time.vlines(x, rows["relative_low"], rows["relative_high"], color=style["color"])
        memory.plot(x, rows["peak_bytes"] / MEGABYTE, **style)
        for place in x[rows["failed"]]:
            time.text(place, 0, "✗", color=FAILED, ha="center", va="bottom")
    for axes in (time, memory):
        axes.set_ylim(0, 1.15 * axes.get_ylim()[1])
    ticks = range(len(commits))[:: -(len(commits) // -_MOST_TICKS)]
    dates = series.groupby("commit")["date"].first()
    names = [f"{dates[commits[k]]:%Y-%m-%d}\n{commits[k]}" for k in ticks]
    memory.set_xticks(ticks, names, rotation=45, ha="right", rotation_mode="anchor", size=7.5)
    figure.legend(loc="outside lower center", ncols=2 if cells["label"].str.len().max() < 20 else 1)
    where = f"{first['machine']}, {first['environment']}"
    caption = f"On {where}. Vertical lines span the quartiles of the time in yardsticks."
    return Chart(f"history-{first['model']}-{where}", title, caption, figure)
