"""Records on disk: one strict JSON file per measured process. See `docs/records.md`."""

import json
import logging
import os
import re
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from forcebench.errors import InputError
from forcebench.records.migration import migrated

if TYPE_CHECKING:
    from pandas import DataFrame

SCHEMA = 1
AXES = ("model", "strategy", "task", "system", "target", "dtype")
STATUSES = ("ok", "wrong", "error", "timeout", "out_of_memory", "unsupported", "unavailable")

Record = dict[str, Any]

_NUMBER = int | float
# Of the values that a report computes with.
_KINDS = {
    **dict.fromkeys(["reason", "expected", "run", "setup_cache", "burst_group"], str),
    **dict.fromkeys(["repeat", "atoms", "edges", "structures", "recompilations"], int),
    **dict.fromkeys(["setup_seconds", "peak_bytes", "matmul_flops", "matmul_rate"], _NUMBER),
    **{name: {"*": _NUMBER} for name in ("errors", "tolerances", "parameter_errors")},
    **{name: [_NUMBER] for name in ("overhead_seconds", "yardstick_seconds")},
    "bursts": [int],
    "curves": {"*": [_NUMBER]},
    "config": {
        **dict.fromkeys(AXES[:-1], dict),
        **dict.fromkeys(["threads", "seed"], int),
        **dict.fromkeys(["allocator", "python"], str),
    },
    "environment": {
        **dict.fromkeys(["machine", "workload", "commit", "fingerprint", "torch", "date"], str),
        **dict.fromkeys(["packages", "sources", "files", "variables"], dict),
        "config_dirs": [str],
        "hardware": {"cores": int, "memory_bytes": _NUMBER},
    },
}

_MOVED_TARGETS = {
    f"forcebench.{old}": f"forcebench.integrations.{new}"
    for old, new in {
        "accelerating.torchpme": "torchpme.call",
        "models.pitfalls.torchpme": "torchpme.pitfall",
        "models.upstream.deepmd": "deepmd.benchmark",
        "models.upstream.deepmd_compressed": "deepmd.compressed",
        "models.upstream.mace": "mace.benchmark",
        "models.upstream.nequip": "nequip.benchmark",
        "models.upstream.pme": "torchpme.benchmark",
        "models.upstream.sevennet": "sevennet.benchmark",
        "models.upstream.torchmd": "torchmd.benchmark",
    }.items()
}

# By a hang-up, an interrupt, a `kill`, a scheduler or the file system.
_STOPPED_FROM_OUTSIDE = re.compile(r"killed by signal (1|2|3|9|10|12|15|24|25) |\[Errno \d+\]")

_log = logging.getLogger(__name__)


def blank_record() -> Record:
    """Every field of a record, with the value that means "not measured"."""
    return {
        "schema": SCHEMA,
        "cell": {},
        "status": None,
        "reason": None,
        "expected": None,
        "run": None,
        "repeat": None,
        "atoms": None,
        "edges": None,
        "structures": None,
        "seconds": [],
        "overhead_seconds": [],
        "yardstick_seconds": [],
        "bursts": [],
        "burst_group": None,
        "setup_seconds": None,
        "setup_cache": None,
        "peak_bytes": None,
        "compilations": None,
        "recompilations": None,
        "matmul_flops": None,
        "matmul_rate": None,
        "other_load": None,
        "noisy": None,
        "errors": {},
        "tolerances": {},
        "parameter_errors": {},
        "checks": [],
        "metrics": {},
        "curves": {},
        "config": {},
        "environment": {},
    }


def is_measurement(record: Record) -> bool:
    """Whether it says anything about its cell, be it a failure."""
    was_stopped = record["status"] == "error" and _STOPPED_FROM_OUTSIDE.search(
        record["reason"] or ""
    )
    return record["status"] != "unavailable" and not was_stopped


def write_json(path: str | Path, content: Mapping[str, Any]) -> None:
    """Write the whole file or nothing. NaN and infinity are refused: JSON has neither."""
    path = Path(path)
    text = json.dumps(content, indent=1, allow_nan=False) + "\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error  # a write names no file
    finally:
        partial.unlink(missing_ok=True)


def read_record(path: Path) -> Record | None:
    """The record in `path`, or None after a warning if the file is damaged."""
    try:
        return parse_record(path)
    except InputError:
        raise
    except ValueError as damage:
        _log.warning("skipping the damaged record %s: %s", path, damage)
        return None


def parse_record(path: Path) -> Record:
    """Raises ValueError with the damage, or InputError for a record from a later release."""
    try:
        record = json.loads(path.read_text(encoding="utf-8-sig"), parse_constant=_refuse)
    except OSError as error:
        raise ValueError(error.strerror) from error
    # A byte of a file's name that is not UTF-8 could be written to no page.
    record = json.loads(json.dumps(record, ensure_ascii=False).encode(errors="replace"))
    schema = record.get("schema") if isinstance(record, dict) else None
    if isinstance(schema, int) and schema > SCHEMA:
        raise InputError(
            f"{path} has schema {schema}, but this forcebench reads up to {SCHEMA}: upgrade it"
        )
    if damage := _damage(record):
        raise ValueError(damage)
    for part in map(record.get("config", {}).get, AXES):
        if isinstance(part, dict) and isinstance(part.get("_target_"), str):
            part["_target_"] = current_target(part["_target_"])
    return blank_record() | record


def current_target(target: str) -> str:
    """A `_target_` is part of a record's identity, so a stored one follows its class's move."""
    module, dot, name = target.rpartition(".")
    return _MOVED_TARGETS.get(module, module) + dot + name


def read_records(directory: str | Path) -> list[Record]:
    """Every sound record in `directory/records`, in order of file name.

    Before them come those of any file of an older format in the directory itself.
    """
    folder = Path(directory) / "records"
    converted = [one for path in sorted(folder.parent.glob("*.json")) for one in _converted(path)]
    if not (folder.is_dir() or converted):
        raise InputError(f"{directory} has no records folder; `forcebench run out=DIR` makes one")
    records = (read_record(path) for path in sorted(folder.glob("*.json")))
    return converted + [record for record in records if record is not None]


def to_frame(directory: str | Path) -> "DataFrame":
    """A row for each cell in `directory`, and a column for each key, such as `model.channels`."""
    from forcebench.analysis.axes import tidy

    return tidy(read_records(directory))


def _converted(path: Path) -> list[Record]:
    try:
        stored = json.loads(path.read_text(encoding="utf-8-sig"))
        found = migrated(stored) if isinstance(stored, dict) else []
        if misfit := _misfit(found, [_KINDS | {"seconds": [_NUMBER]}]):
            raise ValueError(f"its {misfit} holds the wrong kind of value")
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as damage:
        _log.warning("skipping the damaged file %s: %r", path, damage)
        return []
    return [blank_record() | fields for fields in found]


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


def _damage(record: object) -> str | None:
    if not isinstance(record, dict) or record.get("schema") not in range(1, SCHEMA + 1):
        return "it has no schema number"
    for field, blank in blank_record().items():
        if isinstance(blank, list | dict) and not isinstance(record.get(field, blank), type(blank)):
            return f"its {field} field is not a {type(blank).__name__}"
    if not all(isinstance(record.get("cell", {}).get(axis), str) for axis in AXES):
        return f"its cell does not name all of {', '.join(AXES)}"
    if record.get("status") not in STATUSES:
        return f"its status is not one of {', '.join(STATUSES)}"
    if misfit := _misfit(blank_record() | record, _KINDS):
        return f"its {misfit} holds the wrong kind of value"
    seconds = record.get("seconds", [])
    if not all(isinstance(sample, int | float) and sample > 0 for sample in seconds):
        return "its seconds are not all positive numbers"
    beside = record.get("yardstick_seconds")
    if beside and (len(beside) != len(seconds) or not all(one and one > 0 for one in beside)):
        return "its yardstick_seconds are not one positive number for each of its seconds"
    bursts = record.get("bursts", [])
    if not all(size and size > 0 for size in bursts) or sum(bursts) > len(seconds):
        return "its bursts do not count its seconds"
    if record["status"] == "ok" and not seconds:
        return "its status is ok, but it has no seconds"
    return None


def _misfit(value: Any, kind: Any, name: str = "") -> str | None:
    """The name of the first value that is neither null nor of its kind."""
    if value is None:
        return None
    if isinstance(kind, dict) and isinstance(value, dict):
        inner = [(one, kind.get(key, kind.get("*", object)), key) for key, one in value.items()]
    elif isinstance(kind, list) and isinstance(value, list):
        inner = [(one, kind[0], name) for one in value]
    else:
        return None if not isinstance(kind, dict | list) and isinstance(value, kind) else name
    return next(filter(None, (_misfit(*each) for each in inner)), None)
