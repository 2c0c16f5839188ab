"""`python older_worker.py JOB.json`: the worker of a commit that knows no bursts.

Its model, task and gate are its own. Only the loop around the timed step is replaced, so that it
takes turns, and so that both commits are timed by the same code.
"""

import json
import sys
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

_WORKER = Path(__file__).parents[1] / "src/forcebench/worker"


def _from_working_tree(name: str) -> Any:
    spec: Any = spec_from_file_location(f"forcebench.worker.{name}", _WORKER / f"{name}.py")
    spec.loader.exec_module(module := module_from_spec(spec))
    sys.modules[spec.name] = module
    return module


def main(path: str) -> int:
    job = json.loads(Path(path).read_text())
    cell: Any = import_module("forcebench.worker.cell")
    _from_working_tree("load")
    timing, bursts = _from_working_tree("timing"), []

    class Sampler(cell.Sampler):  # type: ignore[misc]
        def steps(self, step: Any, *between: Any) -> Any:
            """Only the call that measures the cell passes `between`."""
            return self._bursts().steps(step, *between) if between else super().steps(step)

        def loops(self, *arguments: Any) -> Any:
            return self._bursts().loops(*arguments)

        def _bursts(self) -> Any:
            bursts.append(timing.Bursts(self.target, job))
            return bursts[-1]

    class LoadMeter:
        def fields(self) -> Any:
            return bursts[-1].fields()

    cell.Sampler, cell.LoadMeter = Sampler, LoadMeter
    return import_module("forcebench.worker.__main__").main([path])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
