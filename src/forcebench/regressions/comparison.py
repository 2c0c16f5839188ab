"""The verdict on two commits' times, from the bursts that they took in turn."""

import math
from collections.abc import Callable
from typing import Any

from forcebench.analysis.tables import cell_table, time_ratio
from forcebench.regressions.commits import Commit
from forcebench.regressions.project import Project
from forcebench.runner.pairing import alarms

# Head over base, with its interval, by the cell's name.
Ratios = dict[str, tuple[float, float, float]]


def compared(project: Project, base: Commit, head: Commit) -> Ratios:
    """For each cell that passed in both. The base loses any whose two records are unlike."""
    ratios = {}
    old, new = base.settings(), head.settings()
    for name in filter(new.__contains__, old):
        if unlike := project.unlike(old[name], new[name]):
            base.note(f"{name}: not compared, as the commits differ in {', '.join(unlike)}")
            del base.records[name]
            continue
        (before,), (after,) = (cell_table(x.records[name]).to_dict("records") for x in (base, head))
        column = "seconds" if math.isnan(before["relative"] + after["relative"]) else "relative"
        ratios[name] = time_ratio(after, before, column)
    return ratios


def judged(
    asv_table: Callable[..., tuple[bool, bool]], ratios: Ratios, *arguments: Any, **options: Any
) -> tuple[bool, bool]:
    """Whether anything is worse, and whether anything is better. Prints asv's table and ours."""
    for side in ("resultset_1", "resultset_2"):
        options[side] = [row for row in options[side] if "track_relative_time" not in row[0]]
    is_worse, is_better = asv_table(*arguments, **options)
    if ratios:
        print("\nTime, head over base (95 % interval)")
    for name, (ratio, low, high) in ratios.items():
        slower, faster = alarms(ratio, low, high, options["factor"])
        is_worse, is_better = is_worse or slower, is_better or faster
        mark = "+" if slower else "-" if faster else "~" if low > 1 or high < 1 else " "
        interval = "no interval" if math.isnan(low) else f"{low:.3f} to {high:.3f}"
        print(f"{mark} {ratio:.3f} ({interval})  {name}")
    return is_worse, is_better
