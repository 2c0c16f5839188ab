"""How soon each trainer reaches an error on its held-out frames, with and without `launch`."""

import math
from collections.abc import Sequence

import pandas as pd

from .figures.style import Chart, log_ticks, look, strategy_legend, titled_figure
from .listings import Listing, Row, listing_of, verbatim
from .units import number, times

_FORCES = "force_rmse_ev_per_angstrom"


def listing(runs: Sequence[Row]) -> Listing:
    """`runs` are those of `launches.paired_runs`."""
    rows = [{**run, "goal": _goal(run)} for run in _validated(runs)]
    return listing_of(
        "Time to a force error on held-out frames",
        "The error is the lowest that both runs reach, rounded up. The times hold the start-up.",
        pd.DataFrame(rows),
        {
            **verbatim("trainer"),
            "force RMSE (meV/Å)": lambda r: number(1e3 * r["goal"]),
            "plain (s)": lambda r: number(_seconds_to(r["goal"], r["plain"])),
            "launched (s)": lambda r: number(_seconds_to(r["goal"], r)),
            "speed-up": lambda r: times(
                _seconds_to(r["goal"], r["plain"]) / _seconds_to(r["goal"], r)
            ),
            "last RMSE, plain / launched": lambda r: " / ".join(
                number(1e3 * side["curves"][_FORCES][-1]) for side in (r["plain"], r)
            ),
        },
    )


def chart(runs: Sequence[Row]) -> Chart:
    runs = [run for run in _validated(runs) if len(run["curves"][_FORCES]) > 1]
    title = "The force error on held-out frames, with and without launch"
    figure = titled_figure(title, 2.6)
    panels = figure.subplots(1, len(runs), squeeze=False)[0]
    for axes, run in zip(panels, runs, strict=True):
        for side in (run["plain"], run):
            colour, marker = look(side["strategy"])
            errors = [1e3 * x for x in side["curves"][_FORCES]]
            axes.plot(side["curves"]["seconds"], errors, color=colour, marker=marker)
        axes.set(title=run["trainer"], xlabel="seconds", yscale="log", xlim=(0, None))
        axes.grid()
        log_ticks(axes.yaxis)
    panels[0].set_ylabel("force RMSE (meV/Å)")
    strategy_legend(figure, {"eager", *(run["strategy"] for run in runs)}, 2)
    return Chart("learning", title, "One point for each epoch.", figure)


def _validated(runs: Sequence[Row]) -> list[Row]:
    def has_errors(side: Row) -> bool:
        errors = side["curves"].get(_FORCES)
        return bool(errors) and all(errors)  # a NaN is stored as None

    return [run for run in runs if has_errors(run) and has_errors(run["plain"])]


def _goal(run: Row) -> float:
    """In two digits, so that rounding does not decide which epoch comes first."""
    lowest = max(min(side["curves"][_FORCES]) for side in (run, run["plain"]))
    unit = 10.0 ** (math.floor(math.log10(lowest)) - 1)
    return max(math.ceil(round(lowest / unit, 6)) * unit, lowest)


def _seconds_to(goal: float, side: Row) -> float:
    curve = zip(side["curves"]["seconds"], side["curves"][_FORCES], strict=True)
    return next(seconds for seconds, error in curve if error <= goal)
