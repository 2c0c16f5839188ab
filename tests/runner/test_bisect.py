import os
import subprocess
import sys
from pathlib import Path

import pytest

from forcebench.cli import main

WRONG = "result.update(status='wrong', reason='forces are zero')"
REFUSED = "result.update(status='error', reason='no double backward')"
NAIVE = ["strategy=compile_naive", "task=train"]


def bisect(worker, *arguments):
    return main(["bisect", f"python={worker.python}", "system.atoms=24", *arguments])


@pytest.mark.parametrize(
    ("script", "arguments", "status"),
    [
        ("", [], 0),
        (WRONG, [], 1),
        ("os.abort()", [], 1),
        ("result.update(status='unavailable', reason='no compiler')", [], 125),
        (REFUSED, NAIVE, 0),
        ("", NAIVE, 1),
        (WRONG, ["--reason", "Are Zero"], 1),
        (REFUSED, ["--reason", "are zero"], 125),
        ("", [*NAIVE, "--reason", "double backward"], 0),
        ("", ["--slower-than", "5"], 0),
        ("", ["--slower-than", "4"], 1),
        (WRONG, ["--slower-than", "4"], 125),
    ],
)
def test_the_exit_status_is_gits(worker, script, arguments, status):
    worker.does(script)
    assert bisect(worker, *arguments) == status


@pytest.mark.parametrize(
    "arguments",
    [["modle=mace"], ["suite=smoke"], ["python=nowhere"], ["--slower"], ["--slower-than", "0"]],
)
def test_bad_input_stops_git(worker, arguments):
    assert bisect(worker, *arguments) == 128
    assert not worker.calls


def test_nothing_is_reused_between_builds(worker, monkeypatch):
    monkeypatch.setenv("FORCEBENCH_CACHE", "mine")
    assert [bisect(worker, "out=kept") for _ in range(2)] == [0, 0]
    assert len({call["env"]["FORCEBENCH_CACHE"] for call in worker.calls} - {"mine"}) == 2
    assert os.environ["FORCEBENCH_CACHE"] == "mine"


def test_git_finds_the_faulty_commit_past_one_that_does_not_import(worker):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        return subprocess.check_output(["git", *identity, *arguments], text=True)

    git("init", "-q")
    Path(".gitignore").write_text("*\n!script\n!broken")
    for subject in ("first", "fine", "unbuildable", "mended", "culprit", "last"):
        worker.does(WRONG if subject in ("culprit", "last") else "")
        Path("broken").unlink(missing_ok=True)
        if subject == "unbuildable":
            Path("broken").write_text("ImportError: undefined symbol")
        git("add", "--all")
        git("commit", "-q", "--allow-empty", "-m", subject)
    git("bisect", "start", "HEAD", "HEAD~5")
    command = [str(Path(sys.executable).with_name("forcebench")), "bisect", *worker.arguments]
    said = git("bisect", "run", *command)
    assert "cannot be tested: the worker does not import: ImportError: undefined symbol" in said
    assert git("log", "-1", "--format=%s", "refs/bisect/bad").strip() == "culprit"
