"""`forcebench launch`: every model of a known package is accelerated on its first call.

The trainer takes this process's place, so its signals and exit status are its own. It gets
`startup/sitecustomize.py` on its path, and so does each Python that it starts, as for DDP.
"""

import atexit
import os
import shutil
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from forcebench.accelerating.allocator import keep_freed_memory
from forcebench.accelerating.watcher import Watcher
from forcebench.errors import InputError
from forcebench.integrations import PACKAGES
from forcebench.integrations.common.tally import AFTER_A_CHECK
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
        sys.meta_path.insert(0, watcher := Watcher(strategy, strict == "1"))
        AFTER_A_CHECK.append(keep_freed_memory)
        atexit.register(watcher.sum_up, int(launched), os.getpid())
