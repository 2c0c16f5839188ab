"""Where submitit's idea of Slurm differs from Slurm's: options, and which jobs have ended."""

import re
import subprocess
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, cast
from unittest.mock import patch

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from forcebench.errors import InputError

SBATCH = "hydra.launcher.additional_parameters"
_GPU_REQUEST = re.compile(
    r"\.(gpus([-_]per[-_]\w+)?=(?!null$)|(gres|tres[-_]per[-_]task)=.*\b(gpu|mps|shard)\b)"
)
# Any other state, such as SUSPENDED, CONFIGURING or REQUEUE_HOLD, is that of a job that goes on.
_ENDED = ("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "OUT_OF_ME", "TIMEOUT")
_ENDED_UNLESS_REQUEUED = ("NODE_FAIL", "PREEMPTED")


def asks_for_gpus(arguments: Sequence[str]) -> bool:
    return any(map(_GPU_REQUEST.search, as_sbatch_takes(arguments)))


def as_sbatch_takes(arguments: Sequence[str]) -> list[str]:
    """Without the options that are switched off: submitit would write `--exclusive=False`."""
    kept = []
    options: dict[str, Any] = {}
    for argument in arguments:
        if not argument.lstrip("+~").startswith(SBATCH):
            kept.append(argument)
            continue
        try:
            override = OverridesParser.create().parse_override(argument)
        except HydraException as error:
            raise InputError(f"cannot read {argument!r}: {str(error).splitlines()[0]}") from None
        name = override.key_or_group.removeprefix(SBATCH).lstrip(".")
        value = None if override.is_delete() else override.value()
        if not name and not isinstance(value, dict):
            raise InputError(f"{SBATCH} must be like {{exclusive:false}}, not {value}")
        options |= {name: value} if name else cast(dict[str, Any], value)
    for name, value in options.items():
        if value is not None and value is not False:
            text = "true" if value is True else "'{}'".format(str(value).replace("'", "\\'"))
            kept.append(f"++{SBATCH}.{name}={text}")
    return kept


def true_job_states() -> AbstractContextManager[object]:
    """submitit takes a state that it does not know for the end, and PREEMPTED for a pause."""
    from submitit.slurm.slurm import SlurmInfoWatcher

    read = SlurmInfoWatcher.read_info

    def corrected(watcher: SlurmInfoWatcher, printed: bytes | str) -> dict[str, dict[str, str]]:
        return {
            job: facts | {"State": _state(job, facts.get("State", ""))}
            for job, facts in read(watcher, printed).items()
        }

    return patch.object(SlurmInfoWatcher, "read_info", corrected)


def _state(job: str, reported: str) -> str:
    if reported.startswith(_ENDED_UNLESS_REQUEUED) and not _is_queued(job):
        return f"{reported}, and not requeued"
    return reported if reported.startswith(_ENDED) else "RUNNING"


def _is_queued(job: str) -> bool:
    with suppress(OSError):
        asked = subprocess.run(["squeue", "--noheader", "--jobs", job], capture_output=True)
        return bool(asked.stdout.strip())
    return False
