"""`make bench`: runs a suite in the current checkout, files it in asv's history, and reports."""

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from forcebench.cli.summary import conclude
from forcebench.core.machine import machine_label
from forcebench.errors import InputError
from forcebench.records import write_json
from forcebench.runner.cells import plan
from forcebench.runner.ending import exit_status
from forcebench.runner.overrides import parse_jobs
from forcebench.runner.progress import make_console
from forcebench.runner.provenance import revision
from forcebench.runner.schedule import Measured, run_cells
from forcebench.runner.suites import CHANNEL, suite_cells


def bench(arguments: Sequence[str]) -> int:
    # Lists always sweep here, so the flag that `forcebench run` needs for them asks for nothing.
    arguments = [one for one in arguments if one not in ("-m", "--multirun")]
    cells = plan(parse_jobs(arguments, multirun=True))
    known = suite_cells(*Path("configs/suite").glob("*.yaml"))
    for cell in cells:
        if cell.name not in known:
            raise InputError(
                f"asv tracks only the suites' cells; use `forcebench run` for {cell.name}"
            )
    console, out = make_console(), Path(cells[0].config["out"]).expanduser()
    commit, dirty = revision()
    results = run_cells(cells, console)
    status = exit_status(lambda: conclude(results, console))
    # asv would file the results of changed code under the commit that it no longer is.
    commit, log = None if dirty else commit, out / "asv.log"
    if (
        not _filed(results, cells[0].config["machine"] or machine_label(), commit, log)
        and not status
    ):
        print(log.read_text(errors="replace")[-4000:], file=sys.stderr)
        print(f"forcebench: asv failed; its whole output is in {log}", file=sys.stderr)
        return 1
    if any((out / "records").glob("*.json")):
        from forcebench.analysis.report import write_report

        print(f"\nRecords: {out / 'records'}")
        print(f"asv:     {log}{'' if commit else ' (history is kept only for committed code)'}")
        print(f"Report:  {write_report(out)}")
    return status


def _filed(results: Sequence[Measured], machine: str, commit: str | None, log: Path) -> bool:
    """Whether asv ran. Its benchmarks read these records, and measure nothing."""
    selection = "|".join(re.escape(result.cell.name) for result in results)
    run = ["run", "-E", "existing", "--no-pull", "--show-stderr", "--record-samples"]
    run += ["--machine", machine, "--bench", rf"\('({selection})'\)"]
    run += ["--set-commit-hash", commit] if commit else []
    with TemporaryDirectory(prefix="forcebench-") as folder, log.open("wb") as output:
        measured = Path(folder, "measured.json")
        write_json(measured, {result.cell.name: result.records() for result in results})
        done = subprocess.run(
            [sys.executable, "-m", "asv", *run],
            env=os.environ | {CHANNEL: str(measured)},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    return not done.returncode


if __name__ == "__main__":
    sys.exit(exit_status(lambda: bench(sys.argv[1:])))
