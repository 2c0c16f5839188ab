import signal
import subprocess
import sys

import pytest

from forcebench.records import read_records

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.mark.parametrize(
    ("script", "status", "reason"),
    [
        ("os.kill(os.getpid(), 9)", "error", "signal 9"),
        ("raise OSError(f'no {here}/lib.so')", "error", "OSError: no lib.so"),
        ("sys.exit(0)", "error", "no result"),
        ("bytearray(2**60)", "out_of_memory", "MemoryError"),
        pytest.param(
            "held = b'x' * 10**8; time.sleep(600)", "out_of_memory", "0.05 GB", marks=linux
        ),
    ],
)
def test_a_dead_worker_becomes_a_record_and_the_run_goes_on(worker, script, status, reason):
    worker.does(f"if strategy == 'compile':\n print('last words', here, flush=True)\n {script}")
    assert worker.run("-m", "strategy=compile,eager", "memory_limit=0.05") == 1
    dead, alive = read_records(worker.out)
    assert (dead["status"], dead["atoms"], alive["status"]) == (status, 24, "ok")
    assert reason in dead["reason"]
    (log,) = worker.out.glob("records/*.log")
    assert "last words" in log.read_text()
    assert str(worker.folder) not in log.read_text() + str(dead)


def test_a_worker_that_hangs_times_out(worker):
    worker.does("time.sleep(600)")
    assert worker.run("time_limit=0.1") == 1
    assert read_records(worker.out)[0]["status"] == "timeout"


@linux
def test_what_a_worker_started_ends_with_it(worker):
    worker.does("(here / 'pids').write_text(str(subprocess.Popen(['sleep', '600']).pid))")
    assert worker.run() == 0
    assert worker.leaves_no_orphan()


@linux
@pytest.mark.parametrize(("sent", "status"), [(signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_a_stopped_runner_leaves_no_orphan_and_no_record(worker, sent, status):
    worker.hangs_with_a_child()
    script = "import sys; from forcebench.cli import main; sys.exit(main())"
    with subprocess.Popen([sys.executable, "-c", script, "run", *worker.arguments]) as runner:
        try:
            worker.wait_until_started()
        finally:
            runner.send_signal(sent)
    assert runner.returncode == status
    assert worker.leaves_no_orphan()
    assert not list((worker.out / "records").iterdir())


def test_a_workers_refusal_is_bad_input_but_costs_no_other_cell(worker, capsys):
    worker.does("if strategy == 'compile':\n print('the model lacks Hf')\n sys.exit(2)")
    assert worker.run("-m", "strategy=compile,eager") == 2
    assert "the model lacks Hf" in capsys.readouterr().err
    assert [record["cell"]["strategy"] for record in read_records(worker.out)] == ["eager"]
