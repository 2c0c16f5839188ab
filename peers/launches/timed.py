"""`python timed.py COMMAND ARGS...` runs a trainer, and notes when each optimiser step ends."""

import json
import runpy
import sys
import time
from pathlib import Path

from torch.optim.optimizer import register_optimizer_step_post_hook

if __name__ == "__main__":
    ends: list[float] = []
    register_optimizer_step_post_hook(lambda *_: ends.append(time.perf_counter()))
    sys.argv = [str(Path(sys.executable).with_name(sys.argv[1])), *sys.argv[2:]]
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    finally:
        Path("step_ends.json").write_text(json.dumps(ends))
