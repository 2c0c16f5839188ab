"""One model's step time on each target, instruction set and thread count of one machine."""

import textwrap

import pandas as pd

from ..identity import EQUAL_WORK
from ..units import number, plural, times
from .style import FAILED, Chart, log_ticks, look, titled_figure

_SETTINGS = ["target_config", "threads"]
_SAME = [*(column for column in EQUAL_WORK if column not in _SETTINGS), "model_config"]


def targets(task: str, cells: pd.DataFrame) -> Chart | None:
    groups = [
        rivals.sort_values(["target", "threads"], kind="stable")
        for _, rivals in cells.groupby(_SAME, sort=False)
        if len(rivals.drop_duplicates(_SETTINGS)) > 1 and rivals["seconds"].notna().any()
    ]
    if not groups:
        return None
    shown = pd.concat(groups)
    widest = max(rivals["seconds"].max() / rivals["seconds"].min() for rivals in groups)
    title = f"{task}: where and how one model runs changes its step time by up to {times(widest)}"
    figure = titled_figure(title, 0.7 + 0.16 * (len(shown) + 1.3 * len(groups)))
    axes = figure.add_subplot(xscale="log")
    left, right = 1e3 * shown["seconds_low"].min() / 1.5, 1e3 * shown["seconds_high"].max() * 2.5
    y, ticks = 0.0, {}
    for rivals in groups:
        first = rivals.iloc[0]
        heading = f"{first['model']} · {first['system']}, {first['atoms']:,.0f} atoms"
        heading += "".join(f", {first[k]}" for k in ("dtype", "machine") if shown[k].nunique() > 1)
        axes.text(left, y, f" {heading}", va="center", weight="bold", size=8)
        for cell in rivals.to_dict("records"):
            y += 1
            threads = [plural(cell["threads"], "thread")] * (rivals["threads"].nunique() > 1)
            label = ", ".join([cell["target"], *threads, cell["strategy"]])
            ticks[y] = textwrap.shorten(label, 56, placeholder="…")
            if cell["status"] != "ok":
                axes.text(left, y, f" ✗ {cell['status']}", va="center", size=8, color=FAILED)
                continue
            colour, marker = look(cell["strategy"])
            low, middle, high = (1e3 * cell[f"seconds{end}"] for end in ("_low", "", "_high"))
            axes.plot([low, high], [y, y], color=colour)
            axes.plot(middle, y, marker, color=colour, markersize=4)
            axes.text(high, y, f"  {number(middle)}", va="center_baseline", size=8)
        y += 1.3
    axes.set(xlim=(left, right), ylim=(y - 0.7, -0.7), xlabel="ms a step (left is faster)")
    axes.set_yticks(list(ticks), list(ticks.values()), fontsize=8)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")
    log_ticks(axes.xaxis)
    caption = "Lines span the processes or, with fewer than three, most of the samples."
    return Chart(f"targets-{task}", title, caption, figure)
