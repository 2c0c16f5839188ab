"""Hashes of the code that a process runs: forcebench's, and the user's."""

import math
import os
import secrets
import sys
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from forcebench.core.cache import cache_directory, digest, file_hash
from forcebench.core.installation import package_folder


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
    """A hash of the Python files of each imported module or package that no version describes.

    Those lie outside site-packages, or are among `built_here`.
    """
    found = {}
    for name, module in sorted(sys.modules.copy().items()):
        if "." in name or name in ("forcebench", *sys.stdlib_module_names) or name[:2] == "__":
            continue
        facts = getattr(module, "__dict__", {})
        places = map(Path, filter(None, facts.get("__path__") or [facts.get("__file__")]))
        files = {
            relative: path
            for place in places
            if name in built_here or not _is_installed(place)
            for relative, path in (_files(place) if place.is_dir() else [("", place)])
            if path.suffix == ".py" and path.is_file()
        }
        if files:
            # No random name here: a module that a library generates is new in every process.
            hashed, is_edited = _hashed(files, started)
            found[name] = "edited-" * is_edited + hashed
    return found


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


def _hashed(files: dict[str, Path], started: float) -> tuple[str, bool]:
    written = {path: path.stat().st_mtime for path in files.values()}
    hashes = {name: _file_hash(path, written[path]) for name, path in files.items()}
    return digest(hashes), any(started < moment <= time.time() for moment in written.values())


@cache
def _file_hash(path: Path, _written: float) -> str:
    return file_hash(path)
