"""The long run: `python tests/differential/run.py 0:100 [SUBJECT ...]`. It resumes.

Each subject runs in its package's interpreter. A seed that passed is noted in the log, by commit.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from importlib import import_module
from pathlib import Path

from forcebench.core.installation import environment_for, peer_python
from forcebench.integrations import PACKAGES

HERE = Path(__file__).absolute().parent
SUBJECTS = ("e3nn", "mace", "deepmd", "torchmd", "sevennet", "nequip")


def in_its_interpreter(subject, arguments):
    python = sys.executable if subject == "e3nn" else str(peer_python(PACKAGES[subject].peer))
    with tempfile.TemporaryDirectory() as scratch:
        environment = environment_for(python, 1, Path(scratch))
        command = [python, str(HERE / "run.py"), *arguments, subject, "--here"]
        return subprocess.run(command, env=environment).returncode


def run_seeds(name, seeds, log, seconds):
    sys.path += [str(HERE), str(HERE.parent), str(HERE.parent / "toys")]
    warnings.simplefilter("ignore")
    subject, sequences = import_module(f"drawn_{name}"), import_module("sequences")
    done = set(log.read_text().splitlines()) if log.exists() else set()
    start, failures, counts = time.monotonic(), 0, []
    for seed in (seed for seed in seeds if f"{name} {seed}" not in done):
        if time.monotonic() - start > seconds:
            print(f"{name}: stopped before seed {seed}; the same command goes on from there")
            break
        try:
            counts.append(sequences.run_seed(subject, seed))
        except sequences.Disagreement as error:
            place = "".join(traceback.format_tb(error.__cause__.__traceback__)[-2:])
            print(f"{name} {error}\n{place}", flush=True)
            failures += 1
        else:
            with log.open("a") as file:
                print(name, seed, file=file)
            if len(counts) % 10 == 0:
                print(f"{name}: at seed {seed}", flush=True)
    calls, served = (sum(count[place] for count in counts) for place in (0, 1))
    print(f"{name}: {len(counts)} seeds passed, {failures} failed; ", end="")
    print(f"{calls} calls compared, {served} of them bound to run on our kernels", flush=True)
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", help="FIRST:END")
    parser.add_argument("subjects", nargs="*", help=f"of {', '.join(SUBJECTS)}; by default all")
    parser.add_argument("--log", type=Path, help="by default under results/local, for this commit")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="for each subject")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_intermixed_args()
    if unknown := set(given.subjects) - set(SUBJECTS):
        parser.error(f"there is no subject {', '.join(unknown)}")
    if given.here:
        seeds = range(*map(int, given.seeds.split(":")))
        return bool(run_seeds(given.subjects[0], seeds, given.log, given.seconds))
    if given.log is None:
        describe = ["git", "-C", HERE, "describe", "--always", "--dirty"]
        commit = subprocess.check_output(describe, text=True).strip()
        given.log = HERE.parents[1] / f"results/local/differential/{commit}.txt"
    given.log.parent.mkdir(parents=True, exist_ok=True)
    arguments = [f"--log={given.log.absolute()}", f"--seconds={given.seconds}", given.seeds]
    return any([in_its_interpreter(name, arguments) for name in given.subjects or SUBJECTS])  # noqa: C419


if __name__ == "__main__":
    sys.exit(main())
