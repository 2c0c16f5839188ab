import json
import logging
import os
import re
import subprocess
import sys
from itertools import pairwise

import pytest

from forcebench.records import read_records
from forcebench.runner import launchers
from forcebench.runner.cells import plan

pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
LOCAL = "hydra/launcher=submitit_local"


def test_local_jobs_run_a_suite_without_overlapping(worker, capsys):
    worker.does(
        "start = time.time(); time.sleep(0.5)\n"
        "with open(here / 'spans', 'a') as spans: print([start, time.time()], file=spans)"
    )
    assert worker.run("suite=smoke", LOCAL) == 0
    spans = sorted(map(json.loads, (worker.folder / "spans").read_text().splitlines()))
    assert len(spans) == len(read_records(worker.out)) == 5
    assert all(earlier[1] < later[0] for earlier, later in pairwise(spans))
    assert len({call["env"]["SUBMITIT_LOCAL_JOB_ID"] for call in worker.calls}) == 2
    assert "train, water, 24 atoms: custom_op" in capsys.readouterr().out


@pytest.mark.parametrize(("launcher", "status"), [("basic", 0), ("no_such_launcher", 2)])
def test_hydra_leaves_the_process_as_it_was(launcher, status, worker):
    def state():
        root = logging.getLogger()
        return root.level, list(root.handlers), list(sys.argv), os.getenv("HYDRA_FULL_ERROR")

    before = state()
    assert worker.run(f"hydra/launcher={launcher}") == status
    assert state() == before


def test_a_job_that_dies_costs_only_its_own_cells(worker, capsys):
    worker.does("if task == 'train': os.kill(os.getppid(), 9); time.sleep(600)\ntime.sleep(25)")
    assert worker.run("-m", "task=train,forces", LOCAL) == 2
    assert "its job ended early" in capsys.readouterr().err
    assert [record["cell"]["task"] for record in read_records(worker.out)] == ["forces"]


def test_local_jobs_end_with_their_submitter(worker):
    worker.hangs_with_a_child()
    script = "import sys; from forcebench.cli import main; sys.exit(main())"
    with subprocess.Popen(
        [sys.executable, "-c", script, "run", LOCAL, *worker.arguments]
    ) as runner:
        try:
            worker.wait_until_started()
        finally:
            runner.kill()
    assert worker.leaves_no_orphan()


def test_cells_that_are_compared_share_a_job():
    shares = launchers.parts(plan([{"suite": "study"}]))
    (share,) = (
        cells
        for cells in shares
        if any(cell.name.startswith("mace/custom_op/train/file") for cell in cells)
    )
    assert {cell.axes["model"] for cell in share} == {"mace", "upstream_mace"}
    assert {"eager", "custom_op", "makers_compile"} < {cell.axes["strategy"] for cell in share}
    assert len(shares) > 20


@pytest.mark.parametrize(
    ("setting", "lines"),
    [
        (None, ["--exclusive"]),
        (".exclusive=false", []),
        (".exclusive=user", ["--exclusive=user"]),
        ("={exclusive:false,requeue:false,contiguous:true}", ["--contiguous"]),
    ],
)
def test_slurm_is_asked_for_whole_nodes_unless_told(setting, lines, worker, monkeypatch, capsys):
    (worker.folder / "bin").mkdir()
    for name, body in {
        "srun": "",
        "sbatch": 'cp "$1" script.sh; echo no partition >&2; exit 1',
    }.items():
        (worker.folder / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
        (worker.folder / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(worker.folder / "bin"), prepend=":")
    arguments = ["threads=7", "target=cuda", "hydra.launcher.timeout_min=90"]
    arguments += [f"+hydra.launcher.additional_parameters{setting}"] if setting else []
    assert worker.run("hydra/launcher=submitit_slurm", *arguments) == 2
    assert "no partition" in capsys.readouterr().err
    script = (worker.folder / "script.sh").read_text()
    for option in ("--cpus-per-task=7", "--gpus-per-node=1", "--time=90"):
        assert f"#SBATCH {option}\n" in script
    assert re.findall(r"--(?:exclusive|requeue|contiguous).*", script) == lines


@pytest.mark.parametrize(
    ("setting", "is_asked"),
    [
        ("name=regression", False),
        ("partition=gpu", False),
        ("mem_per_gpu=8G", False),
        ("gres=tmp:10G", False),
        ("gres=gpu:a100:2", True),
        ("gpus_per_task=1", True),
        ("additional_parameters={gpus:2}", True),
    ],
)
def test_only_a_request_for_gpus_replaces_ours(setting, is_asked):
    arguments = ["hydra/launcher=submitit_slurm", f"hydra.launcher.{setting}"]
    defaults = launchers._defaults(plan([{"target": "cuda"}]), arguments)
    assert ("hydra.launcher.gpus_per_node=1" in defaults) != is_asked


@pytest.mark.parametrize(
    ("state", "queue", "has_ended"),
    [
        ("SUSPENDED", "", False),
        ("REQUEUE_HOLD", "", False),
        ("PREEMPTED", "7 PD", False),
        ("PREEMPTED", "", True),
        ("CANCELLED by 1000", "", True),
    ],
)
def test_a_job_is_awaited_until_slurm_has_ended_it(state, queue, has_ended, tmp_path, monkeypatch):
    from submitit.slurm.slurm import SlurmInfoWatcher

    for name, lines in {"sacct": f"JobID|State\n7|{state}", "squeue": queue}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{lines}'\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with launchers._all_jobs_ended():
        assert SlurmInfoWatcher().is_done("7", mode="force") == has_ended
