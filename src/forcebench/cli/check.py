"""`forcebench check`."""

from argparse import Namespace
from collections.abc import Sequence

import torch

from forcebench.checking import DEFAULT_ELEMENTS, check
from forcebench.checking.adapters import is_calculator
from forcebench.core.frames import Frame
from forcebench.errors import InputError, Unavailable, Unsupported
from forcebench.factories import locate, made_by
from forcebench.runner.catalog import unknown
from forcebench.runner.cells import plan
from forcebench.runner.overrides import parse_jobs
from forcebench.systems import build_workload

_KEYS = ("strategy", "system", "dtype", "seed")
# Finite differences take hundreds of calls, and a fault shows as well on a few structures.
_MOST_STRUCTURES = 4


def check_command(options: Namespace) -> int:
    _, name = locate(options.factory)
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
    model = made_by(options.factory, elements)
    if not (isinstance(model, torch.nn.Module) or is_calculator(model)):
        raise InputError(
            f"{name}() must return a torch.nn.Module or an ASE calculator, "
            f"not {type(model).__name__}"
        )
    try:
        report = check(
            model,
            config["strategy"]["name"],
            structures=frames,
            dtype=getattr(torch, config["dtype"]) if "dtype" in settings else None,
            seed=config["seed"],
        )
    except (Unsupported, Unavailable) as error:
        raise InputError(str(error)) from error
    print(report)
    return 0 if report.ok else 1
