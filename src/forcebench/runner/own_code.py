"""Whether the user's code, and the files that it read, are still those that a record measured.

A record holds their hashes and no paths. So the worker's interpreter is asked where it would find
each module today, and the paths of the files are kept in the cache.
"""

import json
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from forcebench.core.cache import digest, writable_directory
from forcebench.records import Record, write_json
from forcebench.worker.code import file_hashes, source_hash

if TYPE_CHECKING:
    from forcebench.runner.jobs import Job

_PROBE = """
import json, sys
from forcebench.factories import places
print(json.dumps({"places": places(*json.loads(sys.argv[1]))}))
"""


def located(job: "Job", modules: Iterable[str]) -> dict[str, list[str]]:
    """As `factories.places` in the job's worker. What is not found, the worker will report."""
    asked = json.dumps([job.cell.config["model"].get("factory"), list(modules)])
    probe = subprocess.run(
        [job.python, "-c", _PROBE, asked], env=job.environment, capture_output=True
    )
    with suppress(ValueError, LookupError):
        return json.loads(probe.stdout.splitlines()[-1])["places"]
    return {}


def keep_paths(job: "Job", files: Mapping[str, str], paths: list[str]) -> None:
    with suppress(OSError):  # the cell is then measured again
        write_json(_kept_paths(job, files), {"paths": paths})


def is_unchanged(record: Record, job: "Job") -> bool:
    sources, files = (record["environment"].get(field) or {} for field in ("sources", "files"))
    places = located(job, sources) if sources else {}
    for name, measured in sources.items():
        is_generated = name not in places and name.startswith("_")  # by a library, in each process
        if not is_generated and source_hash(map(Path, places.get(name, []))) != measured:
            return False
    try:
        kept: dict[str, Any] = json.loads(_kept_paths(job, files).read_text()) if files else {}
    except (OSError, ValueError):
        return False
    return file_hashes(map(Path, kept.get("paths", []))) == files


def _kept_paths(job: "Job", files: Mapping[str, str]) -> Path:
    return writable_directory() / "read" / f"{digest([job.provenance['fingerprint'], files])}.json"
