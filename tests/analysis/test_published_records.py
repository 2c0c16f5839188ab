"""The committed records are what docs/study.md says they are."""

from pathlib import Path

import pytest

from forcebench.analysis.tables import PROCESSES_FOR_INTERVAL, cell_table
from forcebench.records import read_records
from forcebench.runner.cells import plan

RESULTS = Path(__file__).parents[2] / "results"


@pytest.fixture(scope="module", params=["study"])
def suite(request):
    return request.param


@pytest.fixture(scope="module")
def records(suite):
    return read_records(RESULTS / suite)


def test_they_come_from_one_clean_commit_on_one_machine(records):
    keys = ("commit", "machine", "dirty")
    ((commit, _, dirty),) = {tuple(one["environment"][key] for key in keys) for one in records}
    assert commit and not dirty


def test_they_hold_the_suite_s_cells_with_the_declared_outcomes(suite, records):
    def identity(axes, config):
        return *axes.values(), config["system"].get("atoms"), config["threads"], config["allocator"]

    planned = {identity(cell.axes, cell.config) for cell in plan([{"suite": suite}])}
    assert {identity(one["cell"], one["config"]) for one in records} == planned
    assert cell_table(records)["as_declared"].all()


def test_every_time_has_its_processes_and_every_model_its_baseline(records):
    timed = cell_table(records).query("status == 'ok'")
    assert (timed["processes"] >= PROCESSES_FOR_INTERVAL).all()
    assert timed.query("strategy != 'eager'")["speedup_low"].notna().all()
