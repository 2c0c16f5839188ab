"""What the benchmarks call inside asv's processes. Those are many, so heavy imports wait."""

import json
import os
import pickle
import select
import signal
import threading
from contextlib import chdir
from pathlib import Path

import yaml

from forcebench.records import Record, write_json
from forcebench.runner.suites import Entry, cell_name, expand_suite

# Names the folder through which `make bench` talks to asv's processes, whose output asv hides.
CHANNEL = "ASV_FORCEBENCH_CHANNEL"


def suite_cells(folder: Path) -> dict[str, Entry]:
    """Every cell of every suite in the folder, by name."""
    cells: dict[str, Entry] = {}
    for path in sorted(folder.glob("*.yaml")):
        for entry in expand_suite(yaml.safe_load(path.read_text(encoding="utf-8"))):
            cells.setdefault(cell_name(entry.settings), entry)
    return cells


def run_requested_suite() -> dict[str, list[Record]]:
    """Under `make bench`, the whole suite in one go, since asv cannot interleave the repeats."""
    if CHANNEL not in os.environ:
        return {}
    from forcebench.runner.cells import plan
    from forcebench.runner.ending import exit_status
    from forcebench.runner.overrides import parse_jobs
    from forcebench.runner.progress import make_console
    from forcebench.runner.schedule import run_cells

    channel = Path(os.environ[CHANNEL])
    request = json.loads((channel / "request.json").read_text())
    measured: dict[str, list[Record]] = {}
    with (channel / "display").open("w", encoding="utf-8") as display, chdir(request["directory"]):
        threading.Thread(target=_stop_with_reader, args=[display.fileno()], daemon=True).start()
        console = make_console(display, request["terminal_width"])

        def run() -> int:
            results = run_cells(plan(parse_jobs(request["arguments"], multirun=True)), console)
            measured.update({result.cell.name: result.records() for result in results})
            (channel / "results.pickle").write_bytes(pickle.dumps(results))
            return 0

        status = exit_status(run, display)
    write_json(channel / "ending.json", {"status": status})
    if not measured:
        raise SystemExit(status)  # or asv would go on to measure the cells one by one
    return measured


def cell_records(name: str, entry: Entry) -> list[Record]:
    """Under plain asv: the first benchmark measures the cell, and the others read its records.

    They share the working folder that asv makes for `setup_cache`, and deletes afterwards.
    """
    from forcebench.runner.provenance import digest

    saved = Path(f"{digest(name)}.json")
    if not saved.exists():
        from forcebench.runner.cells import build_cell
        from forcebench.runner.progress import make_console
        from forcebench.runner.schedule import run_cells

        cell = build_cell(Entry(entry.settings | {"out": "."}, entry.expect))
        write_json(saved, {"records": run_cells([cell], make_console())[0].records()})
    return json.loads(saved.read_text())["records"]


def _stop_with_reader(display: int) -> None:
    """If `make bench` is interrupted or killed, the pipe loses its reader: stop the run too."""
    pipe = select.poll()
    pipe.register(display, select.POLLERR)
    if pipe.poll()[0][1] & select.POLLERR:
        os.kill(os.getpid(), signal.SIGTERM)
