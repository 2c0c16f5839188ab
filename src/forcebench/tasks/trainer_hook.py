"""`python trainer_hook.py SOCKET COMMAND ARGS...` runs a trainer that waits after each step.

It imports nothing of forcebench, which a plain run must not meet.
"""

import runpy
import socket
import sys
from pathlib import Path

from torch.optim.optimizer import register_optimizer_step_post_hook

if __name__ == "__main__":
    worker = socket.socket(fileno=int(sys.argv[1]))

    def wait(*_: object) -> None:
        worker.send(b".")
        worker.recv(1)

    register_optimizer_step_post_hook(wait)
    sys.argv = [str(Path(sys.executable).parent / sys.argv[2]), *sys.argv[3:]]
    runpy.run_path(sys.argv[0], run_name="__main__")
