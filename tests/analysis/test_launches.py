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
