"""Python runs this at start-up, once `forcebench launch` has put its folder on the path."""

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
        print(
            f"forcebench: not installed for {sys.executable}, which runs as before", file=sys.stderr
        )
    else:
        enter()


if __name__ == "sitecustomize":
    _enter()
    _run_the_one_that_this_hides()
