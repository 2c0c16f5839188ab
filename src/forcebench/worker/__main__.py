"""`python -m forcebench.worker JOB.json`: exit 0 whatever the cell's status, 2 for bad input."""

import json
import os
import sys
from pathlib import Path

from forcebench.errors import InputError
from forcebench.records import write_json


def main(arguments: list[str]) -> int:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler announces each start and stop
    try:
        if len(arguments) != 1:
            raise InputError("usage: python -m forcebench.worker JOB.json")
        try:
            job = json.loads(Path(arguments[0]).read_text())
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read the job {arguments[0]}: {error}") from None

        from forcebench.worker.cell import run_job

        write_json(Path(job["result"]), run_job(job))
    except InputError as error:
        print(" ".join(str(error).split()), file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
