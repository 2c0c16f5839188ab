"""A user's own model as a row: its arguments, its commit, and when its records are reused."""

import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest

from forcebench.analysis.commands import command
from forcebench.cli import main
from forcebench.errors import InputError
from forcebench.factories import made_by
from forcebench.records import read_records
from forcebench.records.identity import description, differences
from forcebench.runner.cells import plan
from forcebench.runner.overrides import parse_jobs
from forcebench.runner.process import Process
from forcebench.worker.code import source_hash

MODEL = """
import json, pathlib
from .layers import Sound

def build(channels, label=None):
    model = Sound()
    model.cutoff = json.loads(pathlib.Path("settings.json").read_text())["cutoff"]
    assert channels == 16
    return model
"""
CELL = ["model=custom", "model.factory=mypot.model:build"]


def git(*arguments):
    words = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", *arguments]
    return subprocess.check_output(words, text=True).strip()


@pytest.fixture
def package(worker, monkeypatch):
    monkeypatch.setenv("FORCEBENCH_CONFIGS", "")
    monkeypatch.setattr(sys, "path", list(sys.path))
    (folder := Path("src/mypot")).mkdir(parents=True)
    (folder / "__init__.py").touch()
    (folder / "model.py").write_text(MODEL)
    (folder / "layers.py").write_bytes(
        Path(__file__).parents[1].joinpath("toys/faulty_models.py").read_bytes()
    )
    Path("settings.json").write_text('{"cutoff": 3.5}')
    yield folder
    for name in [name for name in sys.modules if name.startswith("mypot")]:
        del sys.modules[name]


def test_a_module_resumes_until_its_code_or_what_it_reads_changes(package, monkeypatch):
    git("init", "-q")
    git("add", "src")
    git("commit", "-q", "-m", "Start")
    Path("mine/suite").mkdir(parents=True)
    run = ["run", "--config-dir", str(Path("mine").absolute()), *CELL, "+model.channels=16"]
    assert main([*run, "system.atoms=24", "threads=1", "min_seconds=0"]) == 0
    (record,) = read_records("results/local")
    found = record["environment"]
    assert (found["commit"], found["dirty"]) == (git("rev-parse", "HEAD"), False)
    assert "mypot" in found["sources"] and list(found["files"]) == ["settings.json"]
    assert str(Path.cwd()) not in json.dumps(record)

    def measure_nothing(job, profile):
        raise InputError("measured again")

    monkeypatch.setattr("forcebench.runner.schedule.Worker", measure_nothing)

    def is_reused():
        monkeypatch.setenv("FORCEBENCH_CONFIGS", "")
        return main(shlex.split(command(record))[1:]) == 0

    assert command(record).startswith("forcebench run --config-dir mine model=custom")
    assert is_reused()
    for path in (package / "layers.py", Path("settings.json")):
        before = path.read_text()
        path.write_text(f"{before}\n")
        assert not is_reused()
        path.write_text(before)
        assert is_reused()
    other = record | {"environment": found | {"files": {"settings.json": "other"}}}
    assert differences(description(record), description(other)) == ["files.settings.json"]


def test_arguments_sweep_and_the_command_repeats_them(worker, package):
    extra = ["+model.layers=0", "+model.label=null,'true',a/b", "+model.embedding={width:[1,2]}"]
    assert worker.run("-m", *CELL, "+model.channels=16,64", *extra) == 0
    records = read_records(worker.out)
    assert len({json.dumps(one["config"]["model"]) for one in records}) == 6
    for record in records:
        (cell,) = plan(parse_jobs(shlex.split(command(record))[2:]))
        assert cell.config["model"] == record["config"]["model"]


@pytest.mark.parametrize("key", ["checkpoint", "elements", "name", "a.b"])
def test_an_argument_that_would_not_reach_the_factory_is_refused(package, key):
    with pytest.raises(InputError, match="another name"):
        plan(parse_jobs([*CELL, f"+model.{key}=1"]))


@pytest.mark.parametrize(
    ("factory", "arguments", "words"),
    [
        ("nowhere.model:build", {}, "no module nowhere: install it"),
        ("mypot.other:build", {}, "no module mypot.other$"),
        ("mypot.model:make", {}, "mypot.model has no make; it defines build$"),
        ("mypot.model:build", {"channels": 16, "width": 1}, "takes channels, label, but.*width"),
        ("mypot.model:build", {"channels": 1}, r"mypot.model:8: build\(\) fails: AssertionError"),
    ],
)
def test_a_bad_module_is_one_message(package, factory, arguments, words):
    with pytest.raises(InputError, match=words):
        made_by(factory, [1], **arguments)


def test_a_file_that_is_moved_into_place_during_a_run_counts_as_edited(package):
    started = time.time()
    (older := Path("older.py")).write_text("WIDTH = 1")
    os.utime(older, (0, 0))
    time.sleep(0.02)  # a file's times are coarser than the clock
    older.replace(package / "layers.py")
    assert source_hash([package], started).startswith("edited")


def test_the_time_of_a_suspended_job_is_no_timeout(monkeypatch):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        process, clock = Process(child, 10, 1e12), time.monotonic()
        for seconds in (3600, *range(3601, 3608)):
            monkeypatch.setattr(time, "monotonic", lambda now=clock + seconds: now)
            assert not process.has_ended()
        monkeypatch.setattr(time, "monotonic", lambda: clock + 3609)
        assert process.has_ended() and process.stopped[0] == "timeout"
