"""Time and memory per atom against size: a flat line is linear scaling."""

from collections.abc import Iterator

import pandas as pd

from ..names import sentence
from ..scaling import scaling_table, sweeps
from ..units import number
from .style import Chart, line_looks, log_ticks, time_and_memory


def scaling(table: pd.DataFrame) -> Iterator[Chart]:
    """A line for each model. Where strategies differ too, each model gets a figure of its own."""
    if (swept := sweeps(table)).empty:
        return
    fits = scaling_table(table)
    for _, cells in swept.groupby(["axis", "task", "system", "conditions", "machine"], sort=False):
        line = "model" if cells["strategy"].nunique() == 1 else "strategy"
        for _, shown in cells.groupby("strategy" if line == "model" else "model", sort=False):
            exponents = fits.loc[fits["sweep"].isin(shown["sweep"]), "exponent"].dropna()
            if len(exponents):
                yield _figure(shown, line, exponents)


def _figure(cells: pd.DataFrame, line: str, exponents: "pd.Series[float]") -> Chart:
    first = cells.iloc[0]
    low, high = number(exponents.min(), 2), number(exponents.max(), 2)
    power = low if low == high else f"{low} to {high}"
    title = f"{sentence(first['task'])}: time grows as {first['axis']} to the power {power}"
    figure, time, memory = time_and_memory(title, "µs per atom", "kB per atom")
    looks = line_looks(cells[line], line)
    for _, rows in cells.groupby(["sweep", "strategy"], sort=False):
        name, per_atom = rows[line].iloc[0], 1e6 / rows["atoms"]
        style = looks[name]
        time.plot(rows["size"], rows["seconds"] * per_atom, label=name, **style)
        least, most = rows["seconds_low"] * per_atom, rows["seconds_high"] * per_atom
        time.vlines(rows["size"], least, most, color=style["color"])
        peak = rows["peak_bytes"].where(rows["peak_bytes"] > 0)
        memory.plot(rows["size"], peak / rows["atoms"] / 1e3, **style)
        failed = rows.loc[rows["status"] != "ok", "size"]
        top = [0.95 - 0.08 * list(looks).index(name)] * len(failed)
        place = time.get_xaxis_transform()
        time.plot(failed, top, "X", color=style["color"], markersize=8, transform=place)
    for axes, column in ((time, "seconds"), (memory, "peak_bytes")):
        if (cells[column] > 0).any():
            axes.set(xscale="log", yscale="log")
            bottom, top_value = axes.get_ylim()
            axes.set_ylim(bottom / 1.5, top_value * 2)  # never so short that noise looks a trend
            log_ticks(axes.yaxis)
    memory.set_xlabel("atoms" if first["axis"] == "atoms" else "structures in the batch")
    log_ticks(memory.xaxis)
    figure.legend(loc="outside lower center", ncols=3 if line == "model" else 2)
    fixed = first["strategy" if line == "model" else "model"]
    caption = (
        f"Step time and peak memory of {fixed} on "
        f"{', '.join(filter(None, first[['system', 'conditions']]))}, on {first['machine']}. "
        "A flat line is linear scaling."
    ) + " A cross marks a size that did not pass." * bool((cells["status"] != "ok").any())
    return Chart(f"scaling-{first['axis']}-{first['task']}", title, caption, figure)
