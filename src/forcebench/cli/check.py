"""`forcebench check`."""

from argparse import Namespace
from collections.abc import Sequence

import torch

from forcebench.checking import DEFAULT_ELEMENTS, check
from forcebench.core.frames import Frame
from forcebench.errors import InputError, Unavailable, Unsupported
from forcebench.factories import build, locate
from forcebench.runner.catalog import unknown
from forcebench.runner.cells import plan
from forcebench.runner.overrides import parse_jobs
from forcebench.systems import build_workload

_KEYS = ("strategy", "system", "dtype", "seed")
# Finite differences take hundreds of calls, and a fault shows as well on a few structures.
_MOST_STRUCTURES = 4


def check_command(options: Namespace) -> int:
    locate(options.factory)
    (settings,) = parse_jobs(options.overrides)
    for key in settings:
        if key not in _KEYS and not key.startswith("system."):
            raise unknown("key", key, _KEYS)
    config = plan([settings])[0].config
    frames: list[Frame] = []
    elements: Sequence[int] = DEFAULT_ELEMENTS
    if any(key.startswith("system") for key in settings):
        workload = build_workload(config["system"], config["seed"])
        every = -(-len(workload.base) // _MOST_STRUCTURES)
        frames, elements = workload.frames[::every], workload.elements
    torch.manual_seed(config["seed"])
    try:
        report = check(
            build(options.factory, elements),
            config["strategy"]["name"],
            structures=frames,
            dtype=getattr(torch, config["dtype"]) if "dtype" in settings else None,
            seed=config["seed"],
        )
    except (Unsupported, Unavailable) as error:
        raise InputError(str(error)) from error
    print(report)
    return 0 if report.ok else 1
