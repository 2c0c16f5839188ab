import json
import sys
import tempfile
import time
from pathlib import Path

import pytest

from forcebench.cli import main

# Stands in for another Python. As a worker it measures nothing, and does what its script says.
SCRIPTED_WORKER = """
import json, os, pathlib, subprocess, sys, time
here = pathlib.Path(__file__).parent
if sys.argv[1] == "-c":
    if (here / "broken").exists():
        sys.exit((here / "broken").read_text())
    print(json.dumps({"python": [3, 11], "torch": (here / "torch").read_text(), "packages": []}))
    sys.exit()
job = json.loads(pathlib.Path(sys.argv[-1]).read_text())
strategy, task = (job["config"][group]["name"] for group in ("strategy", "task"))
with open(here / "calls", "a") as calls:
    print(json.dumps({"strategy": strategy, "job": job, "env": dict(os.environ)}), file=calls)
step = 0.004 if strategy == "eager" else 0.001
result = {
    "status": "ok", "seconds": [step, step * 1.1, step * 1.2], "peak_bytes": 1000,
    "errors": {"forces": 1e-7}, "tolerances": {"forces": 1e-5},
}
exec((here / "script").read_text())
pathlib.Path(job["result"]).write_text(json.dumps(result))
"""


class ScriptedWorker:
    def __init__(self, folder):
        self.folder, self.out, self.python = folder, folder / "out", folder / "python"
        self.python.write_text(f"#!{Path(sys.executable).resolve()} -IS{SCRIPTED_WORKER}")
        self.python.chmod(0o755)
        (folder / "torch").write_text("__version__ = '2.13.0+cpu'\ngit_version = 'cf30153c4c'\n")
        (folder / "calls").touch()
        self.arguments = [f"python={self.python}", f"out={self.out}", "system.atoms=24"]
        self.does("")

    def does(self, script):
        (self.folder / "script").write_text(script)

    def run(self, *arguments):
        return main(["run", *self.arguments, *arguments])

    def hangs_with_a_child(self):
        self.does(
            "child = subprocess.Popen(['sleep', '600'])\n"
            "(here / 'partial').write_text(f'{os.getpid()} {child.pid}')\n"
            "(here / 'partial').rename(here / 'pids')\n"
            "time.sleep(600)"
        )

    def wait_until_started(self, sign="pids"):
        assert eventually((self.folder / sign).exists)

    def leaves_no_orphan(self):
        pids = (self.folder / "pids").read_text().split()
        return eventually(lambda: not any(map(is_running, pids)))

    @property
    def calls(self):
        return [json.loads(line) for line in (self.folder / "calls").read_text().splitlines()]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


@pytest.fixture
def worker(tmp_path, monkeypatch):
    monkeypatch.setenv("FORCEBENCH_LOCK", str(tmp_path / "lock"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return ScriptedWorker(tmp_path)
