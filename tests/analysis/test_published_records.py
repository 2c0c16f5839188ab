"""The committed records are what docs/study.md and docs/performance.md say they are."""

import json
from operator import itemgetter
from pathlib import Path

import pytest

from forcebench.analysis.history import read_history
from forcebench.analysis.tables import PROCESSES_FOR_INTERVAL, cell_table
from forcebench.analysis.upstream import ladder_table
from forcebench.records import read_records
from forcebench.runner.cells import plan

RESULTS = Path(__file__).parents[2] / "results"


@pytest.fixture(scope="module", params=["study", "peers"])
def suite(request):
    return request.param


@pytest.fixture(scope="module")
def records(suite):
    return read_records(RESULTS / suite)


def test_they_come_from_one_clean_commit_on_one_machine_each(records):
    origin = itemgetter("commit", "machine", "dirty")
    ((commit, _, dirty),) = {origin(one["environment"]) for one in records}
    assert commit and not dirty


def test_the_study_and_its_companions_are_of_one_commit():
    folders = ["study", "launch", "dynamics", "targets", "peers", "pitfalls", "cpu"]
    folders += ["gpu", "recipes", "cue", "convergence", *(RESULTS / "releases").iterdir()]
    folders += ["noise/twins", "noise/planted-0/base", "noise/planted-10/base"]
    origin = itemgetter("commit", "dirty")
    origins = [{origin(one["environment"]) for one in read_records(RESULTS / x)} for x in folders]
    ((commit, _),) = origins[0]
    assert origins == [{(commit, False)}] * len(folders)
    assert commit in set(read_history(RESULTS / "asv")["hash"])
    counts = (RESULTS / "gpu-counts").rglob("*.json")
    assert {json.loads(path.read_bytes())["commit"] for path in counts} == {commit}


def test_the_hessians_and_the_scaling_share_a_clean_commit():
    records = [*read_records(RESULTS / "hessian"), *read_records(RESULTS / "scaling")]
    ((commit, dirty),) = {itemgetter("commit", "dirty")(one["environment"]) for one in records}
    assert commit and not dirty


def test_they_hold_the_suite_s_cells_with_the_declared_outcomes(suite, records):
    def identity(axes, config):
        return *axes.values(), config["system"].get("atoms"), config["threads"], config["allocator"]

    planned = {identity(cell.axes, cell.config) for cell in plan([{"suite": suite}])}
    assert {identity(one["cell"], one["config"]) for one in records} == planned
    assert cell_table(records)["as_declared"].all()


def test_every_time_has_its_processes_and_every_model_its_baseline(suite, records):
    timed = cell_table(records).query("status == 'ok'")
    repeated = timed[[one["repeats"] > 1 for one in timed["settings"]]]
    assert (repeated["processes"] >= PROCESSES_FOR_INTERVAL).all()
    if suite == "peers":  # our models' baseline is their package
        ours = ladder_table(timed).query("not upstream")
        assert ours["over_best_low"].count() == (~timed["upstream"]).sum()
        repeated = repeated.query("upstream")
    else:  # our eager forces have one process
        repeated = repeated.query("upstream or task == 'train'")
    assert repeated.query("strategy != 'eager'")["speedup_low"].notna().all()


def test_the_headline_has_intervals_and_each_learned_model_trained_weights():
    ladders = ladder_table(cell_table(read_records(RESULTS / "study")))
    best = ladders.query("strategy.str.endswith('_compile') and not upstream and task != 'nve'")
    assert set(best["family"]) == {"mace", "tensornet", "schnet", "deepmd", "pme"}
    assert best["over_best_low"].notna().all() and set(best["system"]) == {"file"}
    errors = [one["label_rmse_ev_per_angstrom"] for one in best.query("family != 'pme'")["metrics"]]
    assert max(errors) < 0.25  # untrained, they have about 0.8
