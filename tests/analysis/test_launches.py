import shutil
from copy import deepcopy
from pathlib import Path

from forcebench.analysis import launches
from forcebench.analysis.tables import cell_table
from forcebench.records import read_records


def test_a_shorter_run_gives_the_step_with_equal_allocators_and_no_whole_run(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "fixtures/side_runs/dp.json", tmp_path)
    warm = [one for one in read_records(tmp_path) if one["cell"]["task"] == "trainer"]
    stock = deepcopy(warm)
    for short, whole in zip(warm, stock, strict=True):
        is_plain = whole["cell"]["strategy"] == "eager"
        short["seconds"], whole["seconds"] = ([3.0], [4.0]) if is_plain else ([1.0], [1.0])
        short["metrics"]["steps"], short["config"]["task"]["epochs"] = 20, 1
        whole["metrics"] |= {"steps": 300, "run_seconds": 100 if is_plain else 50}
        whole["config"]["allocator"] = whole["environment"]["allocator"] = "stock"
    tables = launches.listings(cell_table(warm + stock))
    assert tables["launch_headline"].rows == [
        ["dp (custom_op)", "4.00×", "2.00× for 300 steps", "3.00×"]
    ]
    assert "with equal allocators" not in tables["launch_runs"].markdown_table()


def test_the_time_to_an_error_is_that_of_the_first_epoch_that_reaches_it(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "fixtures/side_runs/dp.json", tmp_path)
    records = [one for one in read_records(tmp_path) if one["cell"]["task"] == "trainer"]
    assert not launches.listings(cell_table(records))["launch_errors"].rows
    for record in records:
        is_plain = record["cell"]["strategy"] == "eager"
        record["curves"] = {
            "seconds": [30, 60, 90] if is_plain else [15, 20, 25],
            # The third epoch is the lower on one side only.
            "force_rmse_ev_per_angstrom": [0.3, 0.0412, 0.0411 if is_plain else 0.0455],
        }
    assert launches.listings(cell_table(records))["launch_errors"].rows == [
        ["dp (custom_op)", "42.0", "60.0", "20.0", "3.00×", "41.1 / 45.5"]
    ]
