import math

import pytest

from forcebench.analysis.figures import growth, ratios
from forcebench.analysis.figures.style import look
from forcebench.analysis.gains import gain_table
from forcebench.analysis.names import readable
from forcebench.analysis.tables import cell_table


def cells_of(records):
    return readable(cell_table(records).assign(suite=""))


def test_titles_state_what_the_records_show_and_a_failure_keeps_its_row(record):
    records = [record("eager", 8), record("custom_op", 2, peak_bytes=2**29, setup_seconds=5)]
    rivals = cells_of([*records, record("compile", 0.01, status="wrong", errors={"forces": None})])
    figures = [draw(rivals) for draw in (ratios.step_time, ratios.memory, ratios.setup)]
    assert [one.title for one in [*figures, ratios.accuracy(rivals)]] == [
        "custom_op is fastest, at 4.00× the speed of eager",
        "custom_op needs least memory, 0.50× eager's",
        "custom_op takes longest to set up, 5.0 s",
        "Those that pass use at most 1.0 % of their tolerance",
    ]
    eager, failed, fastest = figures[0].bars
    assert (eager.value, fastest.value, fastest.colour) == (8, 2, look("custom_op")[0])
    assert failed.label == "compile" and math.isnan(failed.value)


def test_a_tie_and_a_loss_are_called_so(record, processes):
    tied = processes("eager", [1, 2, 3]) + processes("compile", [1, 1.5, 2])
    assert ratios.step_time(cells_of(tied)).title.startswith("compile ties for fastest")
    lost = cells_of([record("eager", 1, model="upstream_mace"), record("custom_op", 2)])
    figure = ratios.over_packages(gain_table(lost))
    assert figure.title == "Forces on water: 0.50× the speed of the packages"
    assert figure.end == 1


def test_one_model_at_two_sizes_gets_two_labels(record):
    records = [
        record(strategy, seconds, model=model, atoms=atoms)
        for model, atoms in (("upstream_mace", 192), ("upstream_mace", 81), ("upstream_pme", 192))
        for strategy, seconds in (("eager", atoms), ("custom_op", 1))
    ]
    figure = ratios.over_packages(gain_table(cells_of(records)))
    assert [bar.label for bar in figure.bars] == [
        "MACE, accelerated",
        "PME, accelerated",
        "MACE, accelerated (81 atoms)",
    ]
    assert "192 atoms" in figure.caption and "81" not in figure.caption


@pytest.mark.parametrize(
    "other, lines",
    [({"model": "pme"}, ["MACE", "PME"]), ({"strategy": "compile"}, ["eager", "compile"])],
)
def test_a_scaling_figure_s_lines_differ_in_one_thing(record, other, lines):
    records = [record(seconds=n, atoms=n, **one) for one in ({}, other) for n in (24, 192, 1536)]
    [chart] = growth.scaling(cells_of(records))
    assert chart.title == "Forces: time grows as atoms to the power 1.0"
    assert [text.get_text() for text in chart.figure.legends[0].texts] == lines
