"""`python trainer_hook.py SOCKET COMMAND ARGS...` runs a trainer that waits after each step.

It imports nothing of forcebench, which a plain run must not meet. The answer `~` has it move
each weight to a neighbouring floating-point number, as another order of summation would.
"""

import runpy
import socket
import sys
from pathlib import Path

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook


def nudge(optimiser: torch.optim.Optimizer) -> None:
    generator = torch.Generator().manual_seed(0)
    for group in optimiser.param_groups:
        for weight in (x.detach() for x in group["params"]):
            away_or_towards_zero = 2 * torch.randint(2, weight.shape, generator=generator)
            weight.copy_(weight.nextafter(weight * away_or_towards_zero))


if __name__ == "__main__":
    worker = socket.socket(fileno=int(sys.argv[1]))

    def wait(optimiser: torch.optim.Optimizer, *_: object) -> None:
        worker.send(b".")
        if worker.recv(1) == b"~":
            nudge(optimiser)

    register_optimizer_step_post_hook(wait)
    sys.argv = [str(Path(sys.executable).parent / sys.argv[2]), *sys.argv[3:]]
    runpy.run_path(sys.argv[0], run_name="__main__")
