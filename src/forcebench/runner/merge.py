"""`forcebench merge`: other machines' records into a results folder, all of them or none."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from forcebench.errors import InputError
from forcebench.records import Record, parse_record, read_records, write_json
from forcebench.records.identity import description, differences, part
from forcebench.runner.privacy import without_paths

_MOST_NAMED = 5
_COMPARISONS = {"reference", "every_step"}


def merge(into: Path, sources: Sequence[Path], machine: str | None = None) -> str:
    """A line on what was added. `machine` gives the incoming records another label."""
    if machine is not None and not re.fullmatch(r"\w[\w.+-]*", machine):
        raise InputError(f"--machine must be letters, digits, dots and dashes, not {machine!r}")
    present = without_paths(read_records(into)) if (into / "records").is_dir() else []
    known: dict[str, dict[str, object]] = {}
    for record in present:
        _disagreement(record, known)
    incoming: dict[Path, tuple[Record, Path]] = {}
    faults, repeated = [], 0
    for path in _files(sources):
        try:
            record = without_paths(parse_record(path))
        except ValueError as error:
            faults.append(f"{path}: {error}")
            continue
        record["environment"] |= {"machine": machine} if machine else {}
        target = into / "records" / (f"{machine}-{path.name}" if machine else path.name)
        if fault := _unproved(record) or _disagreement(record, known):
            faults.append(f"{path}: {fault}")
        elif record in present:
            repeated += 1
        elif target.exists() or target in incoming:
            faults.append(f"{path}: another record has that name in {into}")
        else:
            incoming[target] = record, path.with_suffix(".log")
            present.append(record)
    if faults:
        more = f"\n  and {len(faults) - _MOST_NAMED} more" * (len(faults) > _MOST_NAMED)
        raise InputError("nothing was merged:\n  " + "\n  ".join(faults[:_MOST_NAMED]) + more)
    with ExitStack() as undo:
        for target, (record, log) in incoming.items():
            undo.callback(target.unlink, missing_ok=True)
            write_json(target, record)
            if log.is_file() and not log.is_symlink():
                undo.callback(target.with_suffix(".log").unlink, missing_ok=True)
                target.with_suffix(".log").write_bytes(log.read_bytes())
        undo.pop_all()
    counts = Counter(record["environment"]["machine"] for record, _ in incoming.values())
    added = ", ".join(f"{count} record(s) of {label}" for label, count in sorted(counts.items()))
    skipped = f"; {repeated} were there already" if repeated else ""
    return f"Added {added or 'nothing'} to {into}{skipped}"


def _files(sources: Sequence[Path]) -> list[Path]:
    files = []
    for source in sources:
        if not (found := sorted((source / "records").glob("*.json"))):
            raise InputError(f"{source} has no records/*.json; name the out folder of a run")
        files += found
    return files


def _unproved(record: Record) -> str | None:
    environment = record["environment"]
    if not all(environment.get(key) for key in ("machine", "workload", "code")):
        return "it does not say which machine, workload and code it is from"
    if record["status"] != "ok":
        return None
    if record["cell"]["strategy"] == "eager" and "run_seconds" in record["metrics"]:
        compared = True  # a trainer's first plain run is the reference itself
    else:
        compared = "forces" in record["errors"] and not _COMPARISONS.isdisjoint(record["checks"])
    if not compared:
        return "its status is ok, but it has not been through the gate"
    for quantity, error in record["errors"].items():
        if error is None or error > (record["tolerances"].get(quantity) or 0):
            return f"its status is ok, but its error in {quantity} is outside the tolerance"
    return None


def _disagreement(record: Record, known: dict[str, dict[str, object]]) -> str | None:
    """Notes the hardware behind the record's label. Ratios trust that one label is one machine."""
    label = record["environment"].get("machine")
    hardware, facts = part(description(record), "machine"), known.setdefault(label, {})
    if unlike := differences(facts, hardware):
        field = unlike[0]
        return (
            f"the label {label} already stands for {field} {json.dumps(facts[field])}, not "
            f"{json.dumps(hardware[field])}: give these records their own with --machine"
        )
    facts |= hardware
    return None
