"""Has `asv continuous` compare HEAD with itself, and with a planted slowdown of each training step.

Each comparison leaves the folders `base` and `head`. Those that are there are kept, so it resumes.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

PERCENT = 10
_FILE = "src/forcebench/tasks/train.py"
_WAIT = f"""

from time import perf_counter

def _slowed(self, *arguments, step=Train.step, **keys):
    start = perf_counter()
    found = step(self, *arguments, **keys)
    end = start + {1 + PERCENT / 100} * (perf_counter() - start)
    while perf_counter() < end:
        pass
    return found

Train.step = _slowed
"""
_KEPT = Path("results/local/commits")


def planted_commit() -> str:
    """On no branch, and made without touching the working tree."""
    with TemporaryDirectory() as scratch:
        variables = os.environ | {"GIT_INDEX_FILE": f"{scratch}/index"}

        def git(*words: str, given: str = "") -> str:
            command = ["git", "-c", "user.name=forcebench", "-c", "user.email=", *words]
            return subprocess.check_output(command, input=given, env=variables, text=True).strip()

        blob = git("hash-object", "-w", "--stdin", given=git("show", f"HEAD:{_FILE}") + _WAIT)
        git("read-tree", "HEAD")
        git("update-index", "--cacheinfo", f"100644,{blob},{_FILE}")
        return git("commit-tree", git("write-tree"), "-p", "HEAD", "-m", "Plant a slowdown")


def compare(head: str, out: Path) -> None:
    before = set(_KEPT.glob("*"))
    # With -b, asv stores nothing in the history. A slowdown makes it exit 1, which is no error.
    subprocess.run([sys.executable, "-m", "asv", "continuous", "-b", "Watched", "HEAD", head])
    sides = [side for run in set(_KEPT.glob("*")) - before for side in run.iterdir()]
    if len(sides) != 2:
        sys.exit("asv continuous did not measure both commits")
    for side in sides:
        side.rename(side.with_name("head" if side.name == head[:8] else "base"))
    out.parent.mkdir(parents=True, exist_ok=True)
    sides[0].parent.rename(out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    unchanged = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    for percent in (0, PERCENT):
        if not (folder := out / f"planted-{percent}").exists():
            compare(planted_commit() if percent else unchanged, folder)


if __name__ == "__main__":
    main()
