"""Python runs this at the start of every process that measures a commit.

The commit's modules then come from the commit alone. `PYTHONPATH` cannot see to that: an editable
install has a finder of its own, which would add the working tree's files.
"""

import os
import pkgutil
import sys
from collections.abc import Callable
from importlib.machinery import PathFinder
from typing import Any

_ROOTS = os.environ["ASV_FORCEBENCH_ROOTS"].split(os.pathsep)
_OWN = {module.name for module in pkgutil.iter_modules(_ROOTS)} - sys.stdlib_module_names
_ON_PATH = PathFinder.find_spec


def _held_to_the_commit(find_spec: Callable[..., Any]) -> Callable[..., Any]:
    def find(name: str, path: Any = None, target: Any = None) -> Any:
        if name.partition(".")[0] in _OWN:
            return _ON_PATH(name, path or _ROOTS, target)
        return find_spec(name, path, target)

    return find


for finder in sys.meta_path:
    if hasattr(finder, "find_spec"):
        finder.find_spec = _held_to_the_commit(finder.find_spec)  # type: ignore[method-assign]
