import math

import pytest

from forcebench.analysis.tables import cell_table, winners
from forcebench.errors import InputError


def by_strategy(records):
    return cell_table(records).set_index("strategy")


def test_processes_merge_by_the_median_of_their_medians(processes):
    [cell] = cell_table(processes("eager", [[1, 1, 1, 1, 50], [2], [6, 7, 8]])).itertuples()
    assert (cell.seconds, cell.seconds_low, cell.seconds_high, cell.processes) == (2, 1, 7, 3)
    assert cell.atoms_per_second == 96


def test_speedup_has_an_interval_across_processes(processes):
    records = processes("eager", [9, 10, 12]) + processes("compile", [2, 2.5, 3], peak_bytes=2**28)
    cell = by_strategy(records).loc["compile"]
    assert list(cell[["speedup", "speedup_low", "speedup_high"]]) == [4, 3, 6]
    assert cell["memory_ratio"] == 0.25


@pytest.mark.parametrize("eager, compiled", [(3, 2), (2, 3), (1, 1)])
def test_no_interval_with_fewer_than_three_processes_a_side(processes, eager, compiled):
    records = processes("eager", [4] * eager) + processes("compile", [1] * compiled)
    cell = by_strategy(records).loc["compile"]
    assert cell["speedup"] == 4
    assert cell[["speedup_low", "speedup_high"]].isna().all()


def test_break_even_counts_only_the_extra_setup(record):
    table = by_strategy(
        [
            record("eager", 1.0, setup_seconds=2),
            record("compile", 0.5, setup_seconds=42.1, setup_cache="cold"),
            record("compile", 0.5, setup_seconds=5, setup_cache="warm"),
            record("custom_op", 0.5, setup_seconds=1, setup_cache="warm"),
            record("functional", 1.1),
        ]
    )
    assert list(table.loc["compile", ["setup_cold_seconds", "setup_warm_seconds"]]) == [42.1, 5]
    assert list(table.loc["compile", ["break_even_cold", "break_even_warm"]]) == [81, 6]
    assert math.isnan(table.loc["custom_op", "break_even_cold"])
    assert table.loc["custom_op", "break_even_warm"] == 0
    assert table.loc["functional", "break_even_cold"] == math.inf


def test_matmul_share(record):
    table = cell_table([record("eager", 2.0, matmul_flops=5e10, matmul_rate=1e11)])
    assert table["matmul_share"].item() == 0.25


def test_worst_error_is_the_nearest_to_its_tolerance(record):
    limits = {"energy": 1e-6, "forces": 1e-3}
    first = record(errors={"energy": 1e-7, "forces": 2e-4}, tolerances=limits)
    second = record(errors={"energy": 5e-7, "forces": 2e-4}, tolerances=limits)
    [cell] = cell_table([first, second]).itertuples()
    assert (cell.quantity, cell.error, cell.tolerance) == ("energy", 5e-7, 1e-6)
    nan = record(errors={"energy": 1e-7, "forces": None}, tolerances=limits, status="wrong")
    assert cell_table([first, nan])["error"].item() == math.inf


def test_one_failed_process_fails_the_cell_and_it_is_kept_unranked(record, processes):
    records = processes("eager", [1, 1, 1]) + processes("compile", [0.1, 0.1])
    records.append(record("compile", 0.1, status="wrong", reason="zero", errors={"forces": 1.0}))
    cell = by_strategy(records).loc["compile"]
    assert list(cell[["status", "reason", "as_declared", "error"]]) == ["wrong", "zero", False, 1]
    assert cell[["seconds", "speedup", "atoms_per_second", "break_even_warm"]].isna().all()
    [best] = winners(cell_table(records)).itertuples()
    assert (best.strategy, best.ties, best.failed) == ("eager", [], ["compile"])


def test_a_failed_eager_gives_no_ratio(record):
    table = cell_table([record("eager", status="wrong"), record("compile", 0.5)])
    assert table["speedup"].isna().all()
    assert list(winners(table)["strategy"]) == ["compile"]


def test_nothing_wins_where_nothing_passed(record):
    assert winners(cell_table([record(status="error")])).empty


def test_an_unexpected_success_is_not_as_declared(record):
    table = by_strategy(
        [record("compile_naive", expected="error"), record(status="error", expected="error")]
    )
    assert table["as_declared"].to_dict() == {"eager": True, "compile_naive": False}


def test_overlapping_cells_are_ties(processes):
    records = (
        processes("eager", [1.21, 1.3, 1.4])
        + processes("compile", [1.15, 1.25, 1.3])
        + processes("custom_op", [1.0, 1.1, 1.2])
    )
    [best] = winners(cell_table(records)).itertuples()
    assert (best.strategy, best.ties) == ("custom_op", ["compile"])


def test_single_processes_tie_by_their_samples(record):
    records = [record("eager", [1.0, 1.1, 1.2]), record("compile", [0.9, 1.0, 1.1])]
    assert winners(cell_table([*records, record("functional", 2)]))["ties"].item() == ["eager"]


def test_no_records_is_bad_input():
    with pytest.raises(InputError, match="no records"):
        cell_table([])
