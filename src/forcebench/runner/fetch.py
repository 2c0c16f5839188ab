"""`forcebench fetch`: public sets with DFT labels, from their authors' repositories."""

import hashlib
import json
from collections.abc import Callable, Sequence
from http.client import HTTPException
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import yaml

from forcebench.errors import InputError
from forcebench.runner.catalog import unknown

HOST = "https://raw.githubusercontent.com"
_TIMEOUT_SECONDS = 60


def public_sets() -> dict[str, Any]:
    text = files(__package__).joinpath("public_sets.yaml").read_text(encoding="utf-8")
    return dict(yaml.safe_load(text))


def fetch(
    folder: Path, names: Sequence[str], mirror: Path | None, say: Callable[[str], None]
) -> None:
    """`mirror` is laid out as `folder` will be, and stands in for the sources. It resumes."""
    sets = public_sets()
    for name in set(names) - sets.keys():
        raise unknown("data set", name, sets)
    for name in names or sets:
        chosen = sets[name]
        say(f"{name}: {chosen['about']}; {chosen['licence']}")
        for file, expected in chosen["files"].items():
            path = folder / name / file
            if path.exists():
                _require_hash(path.read_bytes(), expected, path, "; move it away to fetch it anew")
                say(f"  {path} is there")
                continue
            source, content = (
                _from_mirror(mirror / name / file) if mirror else _download(chosen, file)
            )
            _require_hash(content, expected, source, "; it was not kept")
            path.parent.mkdir(parents=True, exist_ok=True)
            (partial := path.with_name(f"{path.name}.partial")).write_bytes(content)
            partial.replace(path)
            say(f"  {path}")


def _from_mirror(path: Path) -> tuple[str, bytes]:
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    return str(path), path.read_bytes()


def _download(chosen: dict[str, Any], file: str) -> tuple[str, bytes]:
    as_json = chosen.get("from_json", {}).get(file)
    address = f"{HOST}/{chosen['repository']}/{chosen['commit']}/{chosen['path']}/{as_json or file}"
    try:
        with urlopen(address, timeout=_TIMEOUT_SECONDS) as response:
            content = response.read()
        return address, _as_extxyz(json.loads(content)) if as_json else content
    except (OSError, HTTPException, ValueError, LookupError, TypeError) as error:
        raise InputError(
            f"cannot fetch {address}: {error}; --from takes a folder instead"
        ) from None


def _as_extxyz(entries: list[dict[str, Any]]) -> bytes:
    """From mlearn's JSON. Not by ASE, whose next release could write other bytes."""
    lines = []
    for entry in entries:
        sites, labels = entry["structure"]["sites"], entry["outputs"]
        cell = " ".join(
            str(float(x)) for row in entry["structure"]["lattice"]["matrix"] for x in row
        )
        lines += [
            str(len(sites)),
            f'Lattice="{cell}" Properties=species:S:1:pos:R:3:forces:R:3 '
            f'config_type={entry["group"]} energy={labels["energy"]} pbc="T T T"',
        ]
        for site, force in zip(sites, labels["forces"], strict=True):
            numbers = (f"{x:16.8f}" for x in (*site["xyz"], *force))
            lines.append(" ".join([f"{site['label']:2}", *numbers]))
    return "".join(f"{line}\n" for line in lines).encode()


def _require_hash(content: bytes, expected: str, source: object, advice: str) -> None:
    if (found := hashlib.sha256(content).hexdigest()) != expected:
        raise InputError(f"{source} has the SHA-256 {found}, not {expected}{advice}")
