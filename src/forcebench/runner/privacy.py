"""Records get published, so they hold no absolute path, user name or host name."""

import getpass
import json
import os
import re
import socket
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from forcebench.core.cache import cache_directory, digest
from forcebench.factories import own_module
from forcebench.records import Record, write_json
from forcebench.runner.catalog import named_folders
from forcebench.runner.overrides import PATH_KEYS

# A compiler's command has paths that follow their option without a space.
_FOLDERS = re.compile(r"(?:(?<![\w.~/)\]])|(?<=-[IL])|(?<=-isystem))~?/(?:[^\s/'\"]+/)+")
# In a traceback's quotes, where a folder's name may have spaces, or bare.
_MODULES = re.compile(r"(?<=\")~?/[^\"\n]+\.py(?=\")|(?<![\w.~/)\]])~?/[^\s'\"]+\.py\b")
_INSTALLED = re.compile(r".*/(?:(?:site|dist)-packages|lib/python3[\d.]*)/")


def without_paths(content: Any) -> Any:
    """Strings, at any depth, with each absolute path cut down to its last part or its module's."""
    if isinstance(content, dict):
        return {key: without_paths(value) for key, value in content.items()}
    if isinstance(content, list):
        return [without_paths(value) for value in content]
    if not isinstance(content, str):
        return content
    return _FOLDERS.sub("", _MODULES.sub(_module_path, _without_home(content)))


def _module_path(match: re.Match[str]) -> str:
    """As it is imported, such as `torch/nn/functional.py`."""
    if installed := _INSTALLED.match(match[0]):
        return match[0][installed.end() :]
    path = Path(re.sub("^~", lambda _: str(Path.home()), match[0]))
    for root in path.parents:
        if root == Path.home() or not os.access(root / "__init__.py", os.F_OK):
            return str(path.relative_to(root))
    return path.name


def public_text(text: str) -> str:
    """A message or a log, which can also spell out the user and the host."""
    host = socket.gethostname()
    names = {host: "HOST", host.partition(".")[0]: "HOST"}
    with suppress(KeyError, OSError):
        names[getpass.getuser()] = "USER"
    text = without_paths(text)
    for name, placeholder in names.items():
        if name not in ("", "root", "localhost"):
            text = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", placeholder, text)
    return text


def public_config(config: Mapping[str, Any]) -> dict[str, Any]:
    public: dict[str, Any] = {
        key: dict(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if key not in ("out", "resume")
    }
    arguments = [f"model.{key}" for key in public["model"]] if own_module(public["model"]) else []
    for key in {*PATH_KEYS, *arguments}:
        group, _, field = key.rpartition(".")
        holder = public[group] if group else public
        if isinstance(holder.get(field), str):
            # Every interpreter is called python: its environment's folder tells them apart.
            holder[field] = public_path(holder[field], kept=3 if key == "python" else 1)
    return public


def public_path(text: str, kept: int = 1) -> str:
    """An absolute path from the current folder on, so that a command finds it, or else its end."""
    path, here = Path(text), Path.cwd()
    if not path.is_absolute():
        return text
    if here in path.parents and here not in Path.home().parents:
        kept = max(kept, len(path.parts) - len(here.parts))
    return "/".join(Path(_without_home(text).lstrip("/")).parts[-kept:])


def keep_private_paths(record: Record, config: Mapping[str, Any]) -> None:
    """What the record leaves out and `forcebench repro` needs, in the user's own cache."""
    keys = (key.rpartition(".") for key in PATH_KEYS if key != "out")
    given = {"".join(key): config.get(key[0], config).get(key[2]) for key in keys}
    settings = {key: value for key, value in given.items() if value}
    if (configs := named_folders()) or settings:
        with suppress(OSError):
            kept = {"folder": str(Path.cwd()), "settings": settings, "configs": configs}
            write_json(_private_file(record), kept)


def private_paths(record: Record) -> dict[str, Any]:
    """The `folder`, `settings` and `configs` of its run. Empty if that was elsewhere."""
    with suppress(OSError, ValueError):
        kept: dict[str, Any] = json.loads(_private_file(record).read_text(encoding="utf-8"))
        if Path(kept["folder"]).is_dir():
            return kept
    return {}


def _private_file(record: Record) -> Path:
    key = digest([record["run"], record["environment"].get("fingerprint")])
    return cache_directory() / "paths" / f"{key[:32]}.json"


def _without_home(text: str) -> str:
    home = str(Path.home())
    return re.sub(rf"{re.escape(home)}(?![\w.-])", "~", text) if home != "/" else text
