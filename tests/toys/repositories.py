"""A scratch git repository, in which the real asv runs."""

import os
import re
import subprocess
import sys


class Repository:
    def __init__(self, root):
        self.root = root
        self.variables = os.environ | {"FORCEBENCH_LOCK": f"{root}/.git/turn"}
        self.variables |= dict.fromkeys(["HOME", "TMPDIR"], str(root / ".git"))
        self.variables.pop("FORCEBENCH_CONFIGS", None)
        self.git("init", "-q", "--initial-branch=trunk")

    def git(self, *arguments):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", *arguments]
        return subprocess.check_output(command, cwd=self.root, text=True).strip()

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    def commit(self, tag, files=None):
        self.write(files or {})
        self.git("add", "--all")
        self.git("commit", "-q", "-m", tag)
        self.git("tag", tag)

    def asv(self, *arguments):
        """Its status, the marks in its tables by what is tracked, and all that it printed."""
        done = subprocess.run(
            [sys.executable, "-P", "-m", "asv", *arguments],
            cwd=self.root,
            env=self.variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        rows = [row.split("|") for row in done.stdout.splitlines() if "| cells." in row]
        marks = {row[-2].split("track_")[1].split("(")[0]: row[1].strip() for row in rows}
        if timed := re.search(r"(?m)^([-+~]) [\d.]+ \(", done.stdout):
            marks["time"] = timed[1]
        return done.returncode, marks, done.stdout
