import subprocess
from itertools import count

import pytest

from devtools.false_alarms import PERCENT, planted_commit

TASK = "class Train:\n    def step(self, fast):\n        return fast()\n"


def git(*words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    return subprocess.check_output(["git", *identity, *words], text=True)


def test_the_planted_commit_waits_its_share_and_leaves_the_checkout_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (task := tmp_path / "src/forcebench/tasks/train.py").parent.mkdir(parents=True)
    task.write_text(TASK)
    git("init", "-q"), git("add", "."), git("commit", "-q", "-m", "Start")
    head = git("rev-parse", "HEAD")

    planted = planted_commit()
    assert git("rev-parse", f"{planted}^") == git("rev-parse", "HEAD") == head
    assert not git("status", "--porcelain")

    module, ticks = {}, count()
    exec(git("show", f"{planted}:src/forcebench/tasks/train.py"), module)
    module["perf_counter"] = ticks.__next__
    assert module["Train"]().step(lambda: len([next(ticks) for _ in range(1000)])) == 1000
    assert next(ticks) == pytest.approx(1000 + 10 * PERCENT, abs=5)
