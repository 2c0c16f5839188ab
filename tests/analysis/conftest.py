import json
import subprocess
from datetime import UTC, datetime

import pytest


def make_record(
    strategy="eager",
    seconds=1.0,
    *,
    model="mace",
    task="forces",
    system="water",
    atoms=192,
    structures=1,
    sizes=None,
    config=None,
    environment=None,
    **fields,
):
    """An invented record of one process. A single `seconds` stands for five equal samples."""
    family = model.removeprefix("upstream_").split("_")[0]
    names = {"model": model, "strategy": strategy, "task": task, "system": system, "target": "cpu"}
    settings = {group: {"name": name} for group, name in names.items()}
    settings["model"] |= {"family": family, **(sizes or {})}
    settings["system"] |= {"atoms": atoms // structures, "structures": structures}
    settings |= {"dtype": "float32", "seed": 0, "threads": 2, "allocator": "warm", **(config or {})}
    return {
        "schema": 1,
        "cell": {**names, "dtype": settings["dtype"]},
        "status": "ok",
        "reason": None,
        "expected": "ok",
        "run": "first",
        "repeat": 0,
        "atoms": atoms,
        "edges": 50 * atoms,
        "structures": structures,
        "seconds": seconds if isinstance(seconds, list) else [seconds] * 5,
        "overhead_seconds": [],
        "setup_seconds": 1.0,
        "setup_cache": None,
        "peak_bytes": 2**30,
        "compilations": 0,
        "recompilations": 0,
        "matmul_flops": None,
        "matmul_rate": None,
        "errors": {"forces": 1e-6},
        "tolerances": {"forces": 1e-4},
        "parameter_errors": {},
        "checks": [],
        "metrics": {},
        "config": settings,
        "environment": {
            "torch": "2.13.0",
            "torch_build": "abc",
            "threads": settings["threads"],
            "allocator": settings["allocator"],
            "hardware": {"cpu": "Test CPU", "cores": 2, "memory_bytes": 2**34},
            "machine": "desk",
            "commit": "1111111",
            "dirty": False,
            "workload": f"{system}-{atoms}-{structures}",
            "date": "2026-01-01T00:00:00Z",
            **(environment or {}),
        },
        **fields,
    }


@pytest.fixture
def record():
    return make_record


@pytest.fixture
def processes():
    """One record for each time given."""

    def make(strategy, times, **fields):
        return [make_record(strategy, time, repeat=n, **fields) for n, time in enumerate(times)]

    return make


CELLS = [f"'custom/eager/train/water/model.channels={n}/threads=1'" for n in (16, 64)]


def store_result(folder, commit, day, times, machine="desk"):
    """What asv leaves for one commit. Of its three benchmarks, one has no results."""
    names = [f"cells.Watched.track_{name}" for name in ("relative_time", "memory", "error")]
    known = {name: {"name": name, "params": [CELLS], "param_names": ["cell"]} for name in names}
    known = {name: one | {"version": "1", "unit": "unit"} for name, one in known.items()}
    result = {
        "commit_hash": commit,
        "date": int(1e3 * datetime(2026, 3, day, tzinfo=UTC).timestamp()),
        "results": {names[0]: [times, [CELLS], "1"], names[1]: [[2e6, 3e6], [CELLS], "1"]},
        "result_columns": ["result", "params", "version"],
        **{"env_name": "commit", "params": {"machine": machine}, "python": "3.11", "version": 2},
        **{"requirements": {}, "env_vars": {}, "durations": {}},
    }
    (folder / machine).mkdir(parents=True, exist_ok=True)
    (folder / "benchmarks.json").write_text(json.dumps(known | {"version": 2}))
    (folder / machine / "machine.json").write_text(json.dumps({"machine": machine, "version": 1}))
    (folder / machine / f"{commit[:8]}-commit.json").write_text(json.dumps(result))


@pytest.fixture
def store():
    return store_result


@pytest.fixture
def repository(tmp_path):
    """A user's, after `asv run`. Its dates run backwards, as they can after a rebase."""
    root = tmp_path / "a sub-path"

    def git(*words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
        return subprocess.check_output(["git", *identity, *words], cwd=root, text=True).strip()

    root.mkdir()
    git("init", "-q")
    history = {"Start": [1.0, 2.0], "Use <b>loops</b>": [2.0, 2.1], "Detach": [1.0, None]}
    for place, (subject, times) in enumerate(history.items()):
        git("commit", "-q", "--allow-empty", "-m", subject)
        store_result(root / ".asv/results/asv", git("rev-parse", "HEAD"), 3 - place, times)
    return root
