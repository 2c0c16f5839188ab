"""`make bench`: runs a suite through asv in the current checkout, then writes the report."""

import json
import os
import pickle
import platform
import re
import select
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from forcebench.cli.summary import conclude
from forcebench.errors import InputError
from forcebench.records import write_json
from forcebench.runner.asv_side import CHANNEL, suite_cells
from forcebench.runner.cells import plan
from forcebench.runner.ending import exit_status
from forcebench.runner.overrides import parse_jobs
from forcebench.runner.progress import make_console
from forcebench.runner.provenance import machine_label, revision

_ASV = [sys.executable, "-m", "asv"]


def bench(arguments: Sequence[str]) -> int:
    # Lists always sweep here, so the flag that `forcebench run` needs for them asks for nothing.
    arguments = [one for one in arguments if one not in ("-m", "--multirun")]
    cells = plan(parse_jobs(arguments, multirun=True))
    known = suite_cells(Path("configs/suite"))
    for cell in cells:
        if cell.name not in known:
            raise InputError(
                f"asv tracks only the suites' cells; use `forcebench run` for {cell.name}"
            )
    out = Path(cells[0].config["out"]).expanduser()
    out.mkdir(parents=True, exist_ok=True)
    machine = cells[0].config["machine"] or machine_label()
    commit, dirty = revision()
    selection = "|".join(re.escape(cell.name) for cell in cells)
    command = [*_ASV, "run", "-E", "existing", "--no-pull", "--show-stderr", "--record-samples"]
    command += ["--machine", machine, "--bench", rf"\('({selection})'\)"]
    # asv would file the results of changed code under the commit that it no longer is.
    command += ["--set-commit-hash", commit] if commit and not dirty else []

    log = out / "asv.log"
    describe = ["machine", "--yes", "--machine", machine, "--os", platform.system().lower()]
    with log.open("wb") as output:
        subprocess.run([*_ASV, *describe], stdout=output, stderr=output, check=False)
        status, asv_status = _run_asv(command, arguments, output.fileno())
    if status is None or (asv_status and not status):
        print(log.read_text(errors="replace")[-4000:], file=sys.stderr)
        print(f"forcebench: asv failed; its whole output is in {log}", file=sys.stderr)
        return 1
    if any((out / "records").glob("*.json")):
        from forcebench.analysis.report import write_report

        print(f"\nRecords: {out / 'records'}")
        kept = "" if commit and not dirty else " (history is kept only for committed code)"
        print(f"asv:     {log}{kept}")
        print(f"Report:  {write_report(out)}")
    return status


def _run_asv(command: list[str], arguments: Sequence[str], log: int) -> tuple[int | None, int]:
    """The suite's exit status and asv's. Meanwhile, shows what the run inside asv displays."""
    console = make_console()
    with TemporaryDirectory(prefix="forcebench-") as folder:
        channel = Path(folder)
        request = {
            "arguments": list(arguments),
            "directory": str(Path.cwd()),
            "terminal_width": console.width if console.is_terminal else None,
        }
        write_json(channel / "request.json", request)
        os.mkfifo(channel / "display")
        # Open for writing too, so that the pipe blocks nobody and never reads as ended.
        with (channel / "display").open("r+b", buffering=0) as display:
            environment = os.environ | {CHANNEL: folder}
            asv = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
            try:
                while (ready := select.select([display], [], [], 0.5)[0]) or asv.poll() is None:
                    sys.stdout.buffer.write(display.read(1 << 16) if ready else b"")
                    sys.stdout.buffer.flush()
            finally:
                asv.terminate()
                console.show_cursor()
        if (results := channel / "results.pickle").exists():
            return exit_status(
                lambda: conclude(pickle.loads(results.read_bytes()), console)
            ), asv.wait()
        ending = channel / "ending.json"
        return json.loads(ending.read_text())["status"] if ending.exists() else None, asv.wait()


if __name__ == "__main__":
    sys.exit(exit_status(lambda: bench(sys.argv[1:])))
