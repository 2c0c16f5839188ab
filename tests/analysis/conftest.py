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
