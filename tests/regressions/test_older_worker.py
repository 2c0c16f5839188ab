"""The worker of a release that knew no bursts, under the loop that `asv continuous` gives it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from toy_potential import job

ROOT = Path(__file__).parents[2]
RELEASE = "12e2a01"


@pytest.mark.slow
@pytest.mark.parametrize(("task", "keys"), [("train", {}), ("md", {"steps": 6})])
def test_it_passes_its_own_gate_and_times_in_bursts(tmp_path, task, keys):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout lacks the history")
    subprocess.run(["tar", "x", "src", "models"], input=archive.stdout, cwd=tmp_path, check=True)
    (tmp_path / "models").rename(tmp_path / "src/forcebench/models")
    request = job(tmp_path, task, task_keys=keys, yardstick=True)
    request["config"]["model"] |= {"_target_": "forcebench.models.schnet.SchNet", "channels": 8}
    (tmp_path / "job.json").write_text(json.dumps(request))
    subprocess.run(
        [sys.executable, ROOT / "benchmarks/older_worker.py", tmp_path / "job.json"],
        env=os.environ | {"PYTHONPATH": str(tmp_path / "src")},
        check=True,
    )
    record = json.loads((tmp_path / "result.json").read_text())
    assert (record["status"], record["bursts"]) == ("ok", [1, 1, 1]), record["reason"]
    assert len(record["yardstick_seconds"]) == len(record["seconds"]) == 3
