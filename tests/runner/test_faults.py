"""Faults of the machine, each caused for real."""

import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from toy_potential import job

from forcebench.analysis.report import write_report
from forcebench.core.cache import CHECKSUM
from forcebench.records import read_records
from forcebench.worker.cell import run_job
from forcebench.worker.load import LoadMeter

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
COMMAND = [sys.executable, "-c", "import sys; from forcebench.cli import main; sys.exit(main())"]
SWEEP = ["-m", "strategy=eager,compile,custom_op"]


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_sweep_resumes_where_it_stopped(worker, sent):
    worker.hangs_with_a_child()
    hang = (worker.folder / "script").read_text().replace("\n", "\n ")
    worker.does(f"if strategy == 'compile':\n {hang}")
    with subprocess.Popen(
        [*COMMAND, "run", *worker.arguments, *SWEEP],
        stderr=subprocess.PIPE,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as runner:
        try:
            worker.wait_until_started()
        finally:
            os.killpg(runner.pid, sent)  # as a terminal does
        assert b"Traceback" not in runner.stderr.read()
    assert worker.leaves_no_orphan()
    (finished,) = (worker.out / "records").iterdir()
    worker.does("")
    assert worker.run(*SWEEP) == 0
    assert [c["strategy"] for c in worker.calls] == ["eager", "compile", "compile", "custom_op"]
    assert (len(read_records(worker.out)), finished.exists()) == (3, True)


@pytest.mark.parametrize("same_machine", [True, False])
def test_two_runs_share_a_folder_and_corrupt_nothing(worker, same_machine, caplog):
    worker.does("time.sleep(0.3)")
    runners = []
    for name in "ab":
        (scratch := worker.folder / name).mkdir()
        lock = {} if same_machine else {"FORCEBENCH_LOCK": str(scratch / "lock")}
        machine = [] if same_machine else [f"machine={name}"]
        command = [*COMMAND, "run", *worker.arguments, *SWEEP, *machine]
        runners.append(subprocess.Popen(command, env=os.environ | lock | {"TMPDIR": str(scratch)}))
    assert [runner.wait(120) for runner in runners] == [0, 0]
    assert len(read_records(worker.out)) == len(worker.calls) == (3 if same_machine else 6)
    assert not caplog.text


def test_a_worker_that_a_scheduler_stopped_is_run_again(worker):
    worker.does("os.kill(os.getpid(), 15)")
    assert worker.run() == 1
    worker.does("")
    assert worker.run() == 0


def test_two_processes_fill_one_kernel_cache(tmp_path):
    code = (
        "from toy_kernels import *\n"
        "assert_same_through_second_order(messages, plain_messages, message_inputs())"
    )
    options = {
        "cwd": Path(__file__).parents[1] / "toys",
        "env": os.environ | {"FORCEBENCH_CACHE": str(tmp_path)},
    }
    builders = [subprocess.Popen([sys.executable, "-c", code], **options) for _ in range(2)]
    assert [builder.wait(300) for builder in builders] == [0, 0]
    suffixes = {path.suffix for path in (tmp_path / "kernels").iterdir()}
    assert suffixes - {".lock"} == {".so", CHECKSUM}


def test_a_full_results_disk_is_one_clear_error_and_loses_nothing(worker):
    (disk := worker.folder / "disk").mkdir()
    mount = f"mount -t tmpfs -o size=16k none {shlex.quote(str(disk))}"
    if subprocess.run(["sh", "-c", f"unshare -rm {mount}"], capture_output=True).returncode:
        pytest.skip("cannot mount a small disk here")
    run = shlex.join([*COMMAND, "run", *worker.arguments, "out=disk", "repeats=8"])
    script = f"{mount}; {run}; status=$?; cp -r disk copy; exit $status"
    ended = subprocess.run(["unshare", "-rm", "sh", "-c", script], capture_output=True, text=True)
    (line,) = ended.stderr.splitlines()
    assert (ended.returncode, "the disk is full at disk/records" in line) == (2, True)
    files = list((worker.folder / "copy/records").iterdir())
    assert len(read_records(worker.folder / "copy")) == len(files) == len(worker.calls) - 1 > 0


def test_a_worker_s_full_disk_is_no_verdict_on_its_cell(worker, capsys):
    worker.does("with open('/dev/full', 'w') as cache: cache.write('kernel')")
    assert worker.run() == 2
    assert "the disk is full" in capsys.readouterr().err
    worker.does("")
    assert worker.run() == 0
    assert [record["status"] for record in read_records(worker.out)] == ["ok"]


@pytest.fixture
def busy_cores():
    """Each spins in a fork whose parent has ended, since a worker's own children are no noise."""
    code = "import os\nif not os.fork():\n print(os.getpid(), flush=True)\n while True: pass"
    spinners = []
    try:
        for _ in range(min(2 * len(os.sched_getaffinity(0)), 32)):
            with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as parent:
                spinners.append(int(parent.stdout.readline()))
        yield
    finally:
        for spinner in spinners:
            os.kill(spinner, signal.SIGKILL)


def test_other_work_marks_a_cell_noisy(tmp_path, busy_cores):
    record = run_job(job(tmp_path, min_seconds=0.5))
    if record["noisy"] is None:
        pytest.skip("this kernel keeps no account of its cores")
    assert record["noisy"]


def test_a_worker_s_own_work_is_no_noise(monkeypatch):
    monkeypatch.setattr(LoadMeter, "_busy_seconds", lambda _: time.process_time())
    meter, start = LoadMeter(), time.process_time()
    with meter:
        while time.process_time() < start + 0.4:
            pass
    assert meter.fields()["noisy"] is False


def test_the_work_of_a_trainer_that_still_runs_is_no_noise(monkeypatch):
    busy = iter([1.0, 1.4, 1.4])
    monkeypatch.setattr(LoadMeter, "_busy_seconds", lambda _: next(busy))
    code = "import time\nwhile time.process_time() < 0.4: pass\nprint(flush=True)\ninput()"
    with (meter := LoadMeter()):
        pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
        (trainer := subprocess.Popen([sys.executable, "-c", code], **pipes)).stdout.readline()
    trainer.communicate(b"\n")
    assert meter.fields()["other_load"] < 0.1


def test_a_noisy_cell_is_marked_wherever_it_is_shown(worker, capsys):
    worker.does("result.update(noisy=strategy == 'compile', other_load=1.0)")
    assert worker.run(*SWEEP) == 0
    assert capsys.readouterr().out.count("ok, noisy") == 1
    assert "1 cell, marked noisy" in Path(write_report(worker.out)).read_text()
