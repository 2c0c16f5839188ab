"""Hashes of the code that a process runs, forcebench's and the user's, and of what that reads."""

import math
import os
import secrets
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from forcebench.core.cache import cache_directory, digest, file_hash
from forcebench.core.installation import package_folder

_SYSTEM = [("dev",), ("etc",), ("proc",), ("sys",)]


def code_hash(started: float = math.inf) -> str:
    """Of all but the analysis and the configs.

    After an edit since `started`, nobody knows which version was imported, and it equals no other.
    """
    files = dict(_files(package_folder())) | {
        f"models/{name}": path for name, path in _files(package_folder("models"))
    }
    files = {k: path for k, path in files.items() if not k.startswith(("analysis/", "configs/"))}
    found, is_edited = _hashed(files, started)
    return f"edited-{secrets.token_hex(4)}" if is_edited else found


def own_sources(started: float, built_here: set[str]) -> dict[str, str]:
    """A hash of the code of each imported module or package that no version describes.

    Those lie outside site-packages, or are among `built_here`.
    """
    found = {}
    for name, module in sorted(sys.modules.copy().items()):
        if "." in name or name in ("forcebench", *sys.stdlib_module_names) or name[:2] == "__":
            continue
        facts = getattr(module, "__dict__", {})
        places = map(Path, filter(None, facts.get("__path__") or [facts.get("__file__")]))
        own = [place for place in places if name in built_here or not _is_installed(place)]
        if hashed := source_hash(own, started):
            found[name] = hashed
    return found


def source_hash(places: Iterable[Path], started: float = math.inf) -> str | None:
    """Of the code in a module's file or a package's folders; None if there is none."""
    files = {
        relative: path
        for place in places
        for relative, path in (_files(place) if place.is_dir() else [("", place)])
        if path.suffix in (".py", ".so") and path.is_file()
    }
    return _marked_hash(files, started) if files else None


@contextmanager
def files_read() -> Iterator[set[Path]]:
    """The data that Python opens in this block, such as a model's weights or its settings."""
    found: set[Path] = set()
    is_open = True

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and is_open and not isinstance(arguments[0], int):
            path = Path(os.fsdecode(arguments[0])).absolute()
            is_data = path.suffix not in (".py", ".pyc") and path.parts[1:2] not in _SYSTEM
            if is_data and not arguments[2] & (os.O_WRONLY | os.O_RDWR) and not _is_installed(path):
                found.add(path)

    sys.addaudithook(note)  # which cannot be removed
    try:
        yield found
    finally:
        is_open = False


def file_hashes(paths: Iterable[Path], started: float = math.inf) -> dict[str, str]:
    """By the files' names, which several may share."""
    named: dict[str, dict[str, Path]] = defaultdict(dict)
    for path in sorted(filter(os.path.isfile, paths)):
        named[path.name][str(len(named[path.name]))] = path
    return {name: _marked_hash(files, started) for name, files in named.items()}


def edit_mark(path: str | Path | None, started: float) -> str:
    """What goes before the hash or version of a file that was written or replaced since then."""
    return "edited-" * bool(path and Path(path).exists() and _is_edited(Path(path), started))


def _is_installed(place: Path) -> bool:
    is_generated = place.is_relative_to(cache_directory().absolute())
    is_pythons = place.is_relative_to(Path(os.__file__).parent)
    return is_generated or is_pythons or bool({"site-packages", "dist-packages"} & {*place.parts})


def _files(root: Path) -> Iterator[tuple[str, Path]]:
    # Through links, which is how another interpreter gets the package.
    for folder, inner, names in os.walk(root, followlinks=True):
        inner[:] = [name for name in inner if name != "__pycache__" and name[0] != "."]
        for path in (Path(folder, name) for name in names if name[0] != "."):
            if path.is_file():
                yield str(path.relative_to(root)), path


def _marked_hash(files: dict[str, Path], started: float) -> str:
    # No random name here: a module that a library generates is new in every process.
    hashed, is_edited = _hashed(files, started)
    return "edited-" * is_edited + hashed


def _hashed(files: dict[str, Path], started: float) -> tuple[str, bool]:
    hashes = {name: _file_hash(path, path.stat().st_ctime_ns) for name, path in files.items()}
    return digest(hashes), any(_is_edited(path, started) for path in files.values())


def _is_edited(path: Path, started: float) -> bool:
    # Not by its time of modification, which `mv`, `cp -p` and `rsync` carry over from the old file.
    return started < path.stat().st_ctime <= time.time()


@cache
def _file_hash(path: Path, _changed: int) -> str:
    return file_hash(path)
