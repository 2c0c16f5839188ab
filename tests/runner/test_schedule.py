import hashlib
import os
from unittest.mock import Mock

import pytest

from forcebench.records import read_records
from forcebench.runner import jobs, schedule

SWEEP = ("-m", "strategy=eager,compile")
THERE_AND_BACK = ["eager", "compile", "compile", "eager"]


def test_repeats_are_interleaved(worker):
    assert worker.run(*SWEEP, "repeats=2") == 0
    assert [call["strategy"] for call in worker.calls] == THERE_AND_BACK
    assert [record["repeat"] for record in read_records(worker.out)] == [0, 1, 0, 1]


def test_a_failed_cell_is_neither_repeated_nor_ranked(worker, capsys):
    worker.does("if strategy == 'compile': result.update(status='wrong', reason='zero forces')")
    assert worker.run("-m", "strategy=eager,compile,custom_op", "repeats=2") == 1
    assert len(worker.calls) == 5
    shown = capsys.readouterr().out
    assert "wrong: zero forces" in shown
    assert shown.endswith("forces, water, 24 atoms: custom_op (1.10 ms, 4.00× eager)\n")


def test_the_same_command_measures_only_what_is_missing(worker, capsys):
    worker.run("strategy=eager")
    assert worker.run(*SWEEP, "repeats=2") == 0
    assert [call["strategy"] for call in worker.calls] == THERE_AND_BACK
    assert "Reused 1 record" in capsys.readouterr().out
    eager = [r for r in read_records(worker.out) if r["cell"]["strategy"] == "eager"]
    assert [r["run"] for r in eager] == [eager[0]["run"]] * 2


def test_a_reused_failure_still_fails_the_run(worker):
    worker.does("result.update(status='wrong', reason='zero forces')")
    assert [worker.run(), worker.run(), len(worker.calls)] == [1, 1, 1]


@pytest.mark.parametrize(
    "change", ["resume", "config", "code", "input", "packages", "variable", "cache"]
)
def test_any_change_measures_again_and_keeps_the_old_record(worker, monkeypatch, capsys, change):
    structure = worker.folder / "pair.xyz"
    structure.write_text("2\n\nH 0 0 0\nH 0 0 0.8\n")
    worker.arguments[-1:] = ["system=file", f"system.path={structure}"]
    worker.run()
    (first,) = worker.out.glob("records/*.json")
    content = first.read_text()
    assert str(worker.folder) not in content

    if change == "code":
        monkeypatch.setattr(jobs, "code_hash", lambda: "edited")
    elif change == "input":
        structure.write_text("2\n\nH 0 0 0\nH 0 0 0.9\n")
    elif change == "packages":
        (worker.folder / "torch").write_text("2.14")
    elif change == "cache":
        monkeypatch.setenv("FORCEBENCH_CACHE", str(worker.folder / "empty"))
    elif change == "variable":
        monkeypatch.setenv("ATEN_CPU_CAPABILITY", "another")
    worker.run(*{"resume": ["resume=false"], "config": ["min_samples=9"]}.get(change, []))

    assert (len(worker.calls), len(read_records(worker.out))) == (2, 1)
    assert (worker.out / "superseded" / first.name).read_text() == content
    assert "Moved 1 older record" in capsys.readouterr().out


def test_other_cells_and_other_machines_keep_their_records(worker):
    for setting in ("seed=0", "seed=1", "machine=elsewhere"):
        worker.run(setting)
    assert len(read_records(worker.out)) == 3


def test_a_damaged_record_is_measured_again(worker):
    worker.run()
    next(worker.out.glob("records/*.json")).write_text("{")
    assert (worker.run(), len(worker.calls), len(read_records(worker.out))) == (0, 2, 1)


def test_a_hydra_launcher_runs_the_sweep_and_leaves_no_stray_folder(worker, capsys):
    worker.does("if strategy == 'compile': result.update(status='wrong', reason='zero forces')")
    assert worker.run(*SWEEP, "hydra/launcher=basic") == 1
    assert len(read_records(worker.out)) == 2
    assert "24 atoms: eager" in capsys.readouterr().out
    assert [path.name for path in worker.folder.iterdir() if path.is_dir()] == ["out"]
    assert worker.run(*SWEEP, "hydra/launcher=absent") == 2


def test_a_checkpoint_is_converted_once_and_its_content_decides_reuse(worker, monkeypatch):
    conversions = []

    def convert(path, family, trust, frames, scratch):
        conversions.append((path.name, family, trust, len(frames) == 1))
        return scratch / "converted"

    monkeypatch.setattr("forcebench.checkpoints.convert", convert)
    checkpoint = worker.folder / "mine.model"
    worker.arguments += [f"model.checkpoint={checkpoint}", "model.trust_checkpoint=true"]
    checkpoint.write_bytes(b"first")
    assert worker.run(*SWEEP) == 0
    assert conversions == [("mine.model", "mace", True, True)]
    assert all(call["job"]["checkpoint"].endswith("converted") for call in worker.calls)

    checkpoint.write_bytes(b"second")
    worker.run(*SWEEP)
    hashes = [record["environment"]["checkpoint"] for record in read_records(worker.out)]
    assert hashes == [hashlib.sha256(b"second").hexdigest()] * 2


def test_a_failure_of_the_file_system_is_not_reused(worker):
    worker.does("result.update(status='error', reason='PermissionError: [Errno 13] denied')")
    assert worker.run() == 1
    worker.does("pass")
    assert worker.run() == 0


@pytest.mark.parametrize(("signal", "calls"), [(9, 2), (11, 1)])
def test_a_killed_worker_is_measured_again_and_a_crash_is_a_result(worker, signal, calls):
    worker.does(f"os.kill(os.getpid(), {signal})")
    assert [worker.run(), worker.run(), len(worker.calls)] == [1, 1, calls]
    assert len(read_records(worker.out)) == 1


def test_out_of_memory_stands_until_there_is_more_memory(worker, monkeypatch):
    worker.does("if len(open(here / 'calls').readlines()) == 1: x = b'1' * 10**8; time.sleep(600)")
    for free, status, calls in [(5e7, 1, 1), (5e7, 1, 1), (1e10, 0, 2)]:
        monkeypatch.setattr("forcebench.runner.memory.default_limit", lambda free=free: free)
        assert (worker.run(), len(worker.calls)) == (status, calls)


def test_a_run_that_measures_nothing_leaves_the_measurement(worker):
    worker.run()
    (worker.folder / "broken").write_text("no Python")
    assert [worker.run(), worker.run()] == [1, 1]
    assert sorted(record["status"] for record in read_records(worker.out)) == ["ok", "unavailable"]
    (worker.folder / "broken").unlink()
    assert (worker.run(), len(worker.calls)) == (0, 1)


def test_a_record_is_filed_under_the_code_that_its_worker_ran(worker):
    worker.does("result['environment'] = {'code': 'edited'}")
    assert worker.run("repeats=2") == 0
    assert [one["environment"]["code"] for one in read_records(worker.out)] == ["edited"] * 2
    worker.does("")
    assert (worker.run("repeats=2"), len(worker.calls), len(read_records(worker.out))) == (0, 4, 2)


def test_two_generations_under_one_label_are_two_machines(worker, monkeypatch):
    for generation in ("zen3", "zen5", "zen3"):
        monkeypatch.setattr(jobs, "processor", lambda generation=generation: generation)
        worker.run()
    assert len(worker.calls) == len(read_records(worker.out)) == 2


def test_the_lock_is_one_file_whatever_the_temporary_folder(worker, monkeypatch):
    monkeypatch.delenv("FORCEBENCH_LOCK")
    monkeypatch.setattr(schedule, "FileLock", lock := Mock())
    schedule._machine_to_ourselves(Mock())
    lock.assert_called_once_with(f"/tmp/forcebench-{os.getuid()}.lock")
