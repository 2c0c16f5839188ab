"""Time each trainer at its default sizes and precision, with and without `forcebench launch`.

Each trainer gets one record in the folder. One that is there already is kept, so a run resumes.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from ase import Atoms
from ase.io import write

from forcebench.core.installation import WARM_HEAP, environment_for, peer_python
from forcebench.core.machine import machine_label
from forcebench.integrations import checkpoint_format
from forcebench.records import write_json
from forcebench.runner.provenance import revision
from forcebench.worker.load import LoadMeter

from . import trainings
from .running import final_model, force_difference, run
from .trainings import Training


class Case(NamedTuple):
    data: str
    frames: Callable[[], list[Atoms]]
    training: Callable[[Path, list[Atoms]], Training]
    dtype: str
    batch_size: int
    steps_per_epoch: int
    builds_kernels: bool = False  # of its own, which an untimed run then puts in its cache


CASES = {
    "mace_run_train": Case(
        "36 alloy cells of 16 to 32 atoms, 12 epochs",
        lambda: trainings.alloys(36, [(1, 2, 2), (1, 2, 3), (2, 2, 2)]),
        lambda folder, frames: trainings.mace(folder, frames, "--E0s average --max_num_epochs 12"),
        "float64",
        10,
        3,
    ),
    "torchmd-train": Case(
        "200 molecules of 14 atoms, 1 epoch",
        lambda: trainings.molecules(200, "trans-butane"),
        lambda folder, frames: trainings.torchmd(folder, frames, "--num-epochs 1 --val-size 8"),
        "float32",
        32,
        6,
        builds_kernels=True,
    ),
    "dp": Case(
        "8 boxes of 192 atoms of water, 40 steps",
        lambda: trainings.waters(8, 192),
        # The sizes of deepmd-kit's own example for water.
        lambda folder, frames: trainings.deepmd(
            folder,
            frames,
            {
                "sel": [46, 92],
                "rcut": 6.0,
                "neuron": [25, 50, 100],
                "axis_neuron": 16,
                "type_one_side": True,
            },
            {"neuron": [240, 240, 240]},
            40,
        ),
        "float64",
        1,
        40,
    ),
}


def _step_seconds(folder: Path, steps_per_epoch: int = sys.maxsize) -> list[float]:
    """From one step's end to the next, except across an epoch's validation."""
    ends = enumerate(pairwise(json.loads((folder / "step_ends.json").read_text())), 1)
    return [end - start for done, (start, end) in ends if done % steps_per_epoch]


def measure(name: str, case: Case, scratch: Path, threads: int) -> dict[str, Any]:
    frames, runs, load = case.frames(), {}, LoadMeter()
    # A warm heap for both sides: glibc's default would slow the packages down the most.
    variables = WARM_HEAP | {"FORCEBENCH_CACHE": str(scratch / "cache")}  # empty for `cold`
    variables["PYTHONDONTWRITEBYTECODE"] = ""  # or each start would compile the same sources
    for way in ("warm-up",) * case.builds_kernels + ("cold", "launched", "plain"):
        launched = way in ("cold", "launched")
        print(f"{name}: {way}", file=sys.stderr, flush=True)
        (folder := scratch / way).mkdir()
        training = case.training(folder, frames)
        python = peer_python(checkpoint_format(training.family)[0].peer)
        command = [str(python), str(Path(__file__).with_name("timed.py")), *training.command]
        start = time.perf_counter()
        printed = run(training.family, command, folder, launched, threads, variables)
        seconds = time.perf_counter() - start
        said = [
            line[line.index("forcebench: ") :]
            for line in printed.splitlines()
            if "forcebench: " in line
        ]
        if launched and not (said and all("replaced the forward" in line for line in said)):
            raise RuntimeError(f"{name} was not accelerated throughout: {said}")
        runs[way] = {
            "seconds": seconds,
            "step_seconds": _step_seconds(folder, case.steps_per_epoch),
        }

    runs.pop("warm-up", None)

    print(f"{name}: our own model", file=sys.stderr, flush=True)
    write(scratch / "frames.xyz", frames)
    saved = final_model(training, scratch / "plain")
    arguments = [training.family, saved, case.dtype, scratch, case.batch_size]
    environment = environment_for(sys.executable, threads, scratch) | variables
    environment["PYTHONPATH"] = str(Path(__file__).parents[2])
    command = [sys.executable, "-m", f"{__package__}.native", *map(str, arguments)]
    subprocess.run(command, env=environment, check=True)
    runs["native"] = {"step_seconds": _step_seconds(scratch)}

    package = checkpoint_format(training.family)[0]
    query = (
        f"import importlib.metadata as m; print(m.version({package.name!r}), m.version('torch'))"
    )
    version, torch = subprocess.check_output([python, "-c", query], text=True).split()
    return {
        "trainer": name,
        "package": f"{package.name} {version}",
        "torch": torch,
        "command": training.command,
        "data": case.data,
        "dtype": case.dtype,
        "threads": threads,
        "allocator": "warm",
        "runs": runs,
        "force_difference": force_difference(
            training, scratch / "plain", scratch / "launched", frames[:3]
        ),
        "machine": machine_label(),
        **dict(zip(("commit", "dirty"), revision(), strict=True)),
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        **load.fields(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m peers.launches", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/local/launch"))
    parser.add_argument("--only", choices=CASES, nargs="+", default=list(CASES))
    parser.add_argument("--threads", type=int, default=min(os.cpu_count() or 1, 2))
    options = parser.parse_args()
    for name in options.only:
        if (path := options.out / f"{name}.json").exists():
            print(f"{name}: kept {path}", file=sys.stderr)
            continue
        with tempfile.TemporaryDirectory() as scratch:
            write_json(path, measure(name, CASES[name], Path(scratch), options.threads))


if __name__ == "__main__":
    main()
