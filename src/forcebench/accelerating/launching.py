"""`forcebench launch`: every model of a known package is accelerated on its first call.

The trainer takes this process's place, so its signals and exit status are its own. It gets
`startup/sitecustomize.py` on its path, and so does each Python that it starts, as for DDP.
Nothing here knows a trainer's code: only the module that defines each package's models.
"""

import atexit
import os
import shutil
import signal
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from forcebench.accelerating import accelerate
from forcebench.errors import InputError
from forcebench.integrations import PACKAGES, Package, say
from forcebench.strategies import require_strategy

_VARIABLE = "FORCEBENCH_LAUNCH"


def launch(program: str, arguments: Sequence[str], strategy: str, strict: bool) -> NoReturn:
    require_strategy(strategy)
    # Beside this interpreter too, for an environment that was not activated.
    path = [*os.get_exec_path(), str(Path(sys.executable).parent)]
    found = shutil.which(program, path=os.pathsep.join(path))
    if found is None:
        owners = (package.name for package in PACKAGES.values() if program in package.commands)
        owner = next(owners, "its package")
        raise InputError(f"there is no command {program}: install {owner} beside forcebench")
    folders = [str(Path(__file__).parent / "startup"), os.environ.get("PYTHONPATH")]
    variables = {"PYTHONPATH": os.pathsep.join(filter(None, folders))}
    variables[_VARIABLE] = f"{strategy} {int(strict)} {os.getpid()}"
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execve(found, [found, *arguments], os.environ | variables)


def enter() -> None:
    """In the trainer's interpreter, before any of its code."""
    if given := os.environ.get(_VARIABLE):
        strategy, strict, launched = given.split()
        sys.meta_path.insert(0, watcher := _Watcher(strategy, strict == "1"))
        if int(launched) == os.getpid():
            atexit.register(watcher.explain_if_idle)


class _Watcher:
    def __init__(self, strategy: str, strict: bool) -> None:
        self._strategy, self._strict, self._called = strategy, strict, False
        self._packages = {package.module: package for package in PACKAGES.values()}

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name in self._packages else None
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_divert(module: ModuleType) -> None:
                execute(module)
                self._divert(self._packages[name])

            spec.loader.exec_module = execute_and_divert
        return spec

    def _divert(self, package: Package) -> None:
        from forcebench._torch.calls import divert_calls

        def first_call(model: Any, *args: Any, **kwargs: Any) -> Any:
            self._called = True
            return accelerate(model, self._strategy, strict=self._strict)(*args, **kwargs)

        for kind in package.loaded_classes():
            divert_calls(kind, first_call)

    def explain_if_idle(self) -> None:
        """A command that imports none of the packages may have left the work to its children."""
        imported = any(package.import_name in sys.modules for package in PACKAGES.values())
        if imported and not self._called:
            say("nothing was accelerated: this process called no PyTorch model that it knows")
