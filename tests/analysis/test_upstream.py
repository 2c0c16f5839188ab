import pytest

from forcebench.analysis.tables import cell_table
from forcebench.analysis.upstream import headlines, ladder_table, with_both_kinds


def headline(records):
    [row] = headlines(ladder_table(cell_table(records))).itertuples()
    return row


def test_the_headline_is_against_upstreams_fastest_that_passed(record):
    row = headline(
        [
            record("eager", 12, model="upstream_mace", peak_bytes=800),
            record("makers_compile", 6, model="upstream_mace"),
            record("eager", 20, model="upstream_mace_cue"),
            record("compile", 0.1, model="upstream_mace_cue", status="wrong"),
            record("eager", 8),
            record("custom_op", 2, peak_bytes=200),
            record("custom_op_compile", 0.1, status="wrong"),
        ]
    )
    assert (row.strategy, row.over_eager, row.over_best) == ("custom_op", 6, 3)
    assert (row.upstream_best, row.outcome) == ("upstream_mace, makers_compile", "faster")
    assert (row.memory_over_eager, row.tried) == (0.25, 4)


def test_a_package_on_our_kernels_is_not_one_of_its_own_modes(record):
    theirs = [
        record(way, 12 / n, model="upstream_mace") for n, way in ((1, "eager"), (4, "custom_op"))
    ]
    row = headline([*theirs, record("custom_op", 2)])
    assert (row.upstream_best, row.over_best, row.tried) == ("upstream_mace, eager", 6, 1)


def test_an_approximation_is_never_given_as_the_exact_gain(record):
    records = [record("eager", 12, model=f"upstream_{family}") for family in ("mace", "pme")]
    records += [record("custom_op", 3), record("tabulated", 1), record("compile", 6, model="pme")]
    best = with_both_kinds(lambda cells: headlines(ladder_table(cells)), cell_table(records))
    mace, pme = best.sort_values("model").itertuples()
    assert (mace.over_eager, mace.exact["over_eager"], mace.tabulated["over_eager"]) == (12, 4, 12)
    assert (pme.exact["over_eager"], pme.tabulated) == (2, None)


def test_upstreams_neighbour_search_is_taken_out(processes):
    theirs = processes("eager", [9, 10, 14], model="upstream_mace", overhead_seconds=[1, 2, 9])
    row = headline(theirs + processes("custom_op", [1, 2, 3.5]))
    assert (row.over_eager, row.over_best, row.over_best_low, row.over_best_high) == (4, 4, 2, 12)


def test_an_overhead_longer_than_the_step_gives_no_ratio(record):
    row = headline([record("eager", 1, model="upstream_mace", overhead_seconds=[2]), record()])
    assert (row.upstream_best, row.outcome) == ("", "")


@pytest.mark.parametrize("ours, outcome", [([3, 4, 5], "slower"), ([2.1, 4, 5], "tie")])
def test_losses_and_ties_are_named(processes, ours, outcome):
    row = headline(
        processes("eager", [1.8, 2, 2.2], model="upstream_mace") + processes("eager", ours)
    )
    assert (row.over_best, row.outcome) == (0.5, outcome)


def test_a_ladder_where_ours_all_failed_is_kept(record):
    row = headline([record(model="upstream_mace"), record("custom_op", status="error")])
    assert (row.status, row.outcome) == ("error", "")


UNEQUAL = {
    "small preset": {"model": "mace_small"},
    "overridden size": {"sizes": {"channels": 64}},
    "unknown size": {"sizes": {"hidden_irreps": "8x0e"}},
    "checkpoint": {"sizes": {"checkpoint": "trained.model"}},
    "family": {"model": "schnet"},
    "machine": {"environment": {"machine": "laptop"}},
    "workload": {"atoms": 24},
    "allocator": {"config": {"allocator": "stock"}},
}


@pytest.mark.parametrize("ours", UNEQUAL.values(), ids=UNEQUAL)
def test_unequal_models_or_work_are_not_paired(record, ours):
    assert ladder_table(cell_table([record(model="upstream_mace"), record(**ours)])).empty


@pytest.mark.parametrize(("content", "ratios"), [("same", [3]), ("retrained", [])])
def test_two_sides_of_a_checkpoint_pair_by_its_content(record, content, ratios):
    saved = {"sizes": {"checkpoint": "trained.model"}}
    theirs = record("eager", 3, model="upstream_mace", environment={"checkpoint": "same"}, **saved)
    ours = record(environment={"checkpoint": content}, **saved)
    ladders = ladder_table(cell_table([theirs, ours])).to_dict("records")
    assert [row["over_best"] for row in ladders if not row["upstream"]] == ratios


@pytest.mark.parametrize(
    "theirs, ours",
    [({}, {"channels": 128, "cutoff": 5, "checkpoint": None}), ({"layers": 1}, {"layers": 1})],
)
def test_equal_sizes_pair_across_torch_versions(record, theirs, ours):
    older = {"torch": "2.11.0", "torch_build": "old"}
    upstream = record("eager", 3, model="upstream_mace", sizes=theirs, environment=older)
    assert headline([upstream, record(sizes=ours)]).over_best == 3
