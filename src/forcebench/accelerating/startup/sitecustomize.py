"""Python runs this at start-up, once `forcebench launch` has put its folder on the path."""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path


def _run_the_one_that_this_hides() -> None:
    others = [folder for folder in sys.path if Path(folder) != Path(__file__).parent]
    spec = PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


def _enter() -> None:
    try:
        from forcebench.accelerating.launching import enter
    except ImportError:
        # Only the command itself must stop: it may start any Python for other work.
        stops = os.environ.get("FORCEBENCH_LAUNCH", "").endswith(f" 1 {os.getpid()}")
        line = f"forcebench: not installed for {sys.executable}, which "
        print(line + ("strict forbids" if stops else "runs as before"), file=sys.stderr, flush=True)
        if stops:
            os._exit(2)  # Python takes a SystemExit here for a crash of its own
    else:
        enter()


if __name__ == "sitecustomize":
    _enter()
    _run_the_one_that_this_hides()
