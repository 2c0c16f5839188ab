"""`forcebench repro`: from a failed record to a script, which is tried before it is kept."""

import json
import re
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

from forcebench.analysis.commands import command
from forcebench.errors import InputError
from forcebench.records import Record, is_measurement, parse_record, write_json
from forcebench.repro.scripts import Script, Scripts
from forcebench.runner import memory
from forcebench.runner.catalog import add_folders, named_folders
from forcebench.runner.cells import plan
from forcebench.runner.jobs import Job, JobFactory
from forcebench.runner.overrides import parse_jobs
from forcebench.runner.privacy import private_paths, public_text
from forcebench.runner.process import Process, guarded

_FIRST_WORDS = b"# Written by `forcebench repro`."
_POLL_SECONDS = 0.05


def repro(path: Path, overrides: Sequence[str], out: Path, say: Callable[[str], None]) -> None:
    record, named, out = _failed_record(path), out, out.resolve()
    if out.suffix != ".py":
        raise InputError(f"--out must end in .py, not {named.name!r}")
    if out.exists() and not out.read_bytes().startswith(_FIRST_WORDS):
        raise InputError(f"{named} exists, and is no script of `forcebench repro`")
    # As it was run, if that was here and nothing else is asked for.
    private = {} if overrides else private_paths(record)
    if not named_folders():
        add_folders(private.get("configs") or record["environment"].get("config_dirs") or [])
    with chdir(private.get("folder", ".")), TemporaryDirectory(prefix="forcebench-") as scratch:
        job = _job(record, overrides, private.get("settings", {}), Path(scratch))
        out.parent.mkdir(parents=True, exist_ok=True)
        script, outcome = _first_that_fails(record, job, out.parent, Path(scratch), say)
    out.write_text(script.text, encoding="utf-8")
    say(f"Wrote {named}, which needs {script.needs}. {outcome}")


def _failed_record(path: Path) -> Record:
    try:
        record = parse_record(path)
    except InputError:
        raise
    except ValueError as damage:
        raise InputError(f"cannot read the record {path}: {damage}") from None
    if record["status"] == "ok":
        raise InputError(f"{path.name} passed, so there is no failure to show")
    if not is_measurement(record):
        raise InputError(f"{path.name} says nothing about its cell: {record['reason']}")
    return record


def _job(record: Record, overrides: Sequence[str], paths: dict[str, str], scratch: Path) -> Job:
    words = [word for word in shlex.split(command(record)) if re.match(r"\+?[\w.]+=", word)]
    settings = parse_jobs(words)[0] | paths | parse_jobs(overrides)[0]
    try:
        (job,) = JobFactory(scratch).jobs(plan([settings]))
    except InputError as error:
        hint = "a record holds no folders, so name them as KEY=PATH or --config-dir"
        raise InputError(f"cannot set up the record's cell ({hint}): {error}") from None
    if job.unavailable:
        raise InputError(job.unavailable)
    return job


def _first_that_fails(
    record: Record, job: Job, folder: Path, scratch: Path, say: Callable[[str], None]
) -> tuple[Script, str]:
    scripts = Scripts(record, job, folder)
    if record["status"] in ("timeout", "out_of_memory"):
        return scripts.through_the_gate(), "It was not tried, as that would exhaust the same limit."
    for script in _candidates(record, job, scripts, scratch, say):
        say(f"Trying a script that needs {script.needs}")
        with NamedTemporaryFile("w", encoding="utf-8", suffix=".py", dir=folder) as file:
            file.write(script.text)
            file.flush()
            status, output = _run(job, [file.name], scratch)
        if _is_same_failure(record, status, output):
            where = f" under {job.python}" * bool(
                job.cell.config["python"] or job.cell.config["model"].get("peer")
            )
            return script, f"It fails as the record did{where}."
    last = output.strip().rpartition("\n")[2] or f"exit status {status}"
    return script, f"It fails here in another way: {last}" if status else "It passes here."


def _candidates(
    record: Record, job: Job, scripts: Scripts, scratch: Path, say: Callable[[str], None]
) -> Iterator[Script]:
    config, result = job.cell.config, scratch / "result.json"
    if record["status"] != "unsupported" and config["target"]["name"] == "cpu":
        say("Building the model, and tracing its energy")
        paths = {"workload": job.workload.path, "result": result, "checkpoint": job.checkpoint}
        request = {name: path and str(path) for name, path in paths.items()}
        write_json(scratch / "job.json", {"config": config, **request})
        _run(job, ["-m", "forcebench.worker.repro", str(scratch / "job.json")], scratch)
        if result.exists():
            yield from scripts.in_plain_torch(json.loads(result.read_text()), scratch)
    yield scripts.through_the_gate()


def _run(job: Job, arguments: Sequence[str], scratch: Path) -> tuple[int, str]:
    """In the cell's interpreter, and within its limits."""
    config, log = job.cell.config, scratch / "log"
    with guarded([job.python, *arguments], job.environment, log) as child:
        process = Process(child, config["time_limit"], memory.limit(config["memory_limit"]))
        while not process.has_ended():
            time.sleep(_POLL_SECONDS)
    return child.returncode, log.read_text(errors="replace")


def _is_same_failure(record: Record, status: int, output: str) -> bool:
    reason = record["reason"] or ""
    if killed := re.search(r"killed by signal (\d+)", reason):
        return status in (-int(killed[1]), 256 - int(killed[1]))
    if exited := re.search(r"exited with status (\d+) and no result: (.*)", reason):
        return status == int(exited[1]) and (status != 1 or exited[2] in public_text(output))
    if record["status"] == "wrong":
        sign = "wrong: " + re.split(r"\W", reason)[0]  # the quantity
    else:  # up to where sizes, paths or our own notes may stand
        sign = re.split(r"\d| \(| in \w+ of |\S+\.py|…", reason)[0][:80]
    return bool(status) and sign.strip() in " ".join(output.split())
