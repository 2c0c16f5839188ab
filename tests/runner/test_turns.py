import signal
import subprocess
import sys

import pytest

from forcebench.analysis.tables import cell_table
from forcebench.records import read_records
from forcebench.runner import memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
SWEEP = ("-m", "strategy=eager,compile", "min_samples=4")
# The machine's speed follows the turn, so only a ratio of paired bursts is steady.
TAKES_TURNS = """
def others():
    pids = (here / "pids").read_text().split()
    stats = [pathlib.Path(f"/proc/{{pid}}/stat") for pid in pids if int(pid) != os.getpid()]
    return [stat.read_text().rpartition(") ")[2][0] for stat in stats if stat.exists()]
with open(here / "pids", "a") as pids:
    print(os.getpid(), file=pids)
process, seconds = len((here / "pids").read_text().split()), []
{before}
with open(job["turns"]["go"], "rb", 0) as go, open(job["turns"]["done"], "wb", 0) as done:
    done.write(b"\\n")
    while go.read(1) == b"1":
        turn = len(seconds)
        seconds.append(step * (1 + turn % 3) * (1 + (process - 1) // 2))
        {during}
        with open(here / "turns", "a") as turns:
            print(strategy[0], end="", file=turns)
        done.write(b"%f\\n" % seconds[-1])
result.update(seconds=seconds, bursts=[1] * len(seconds))
"""


def takes_turns(worker, before="", during=""):
    worker.does(TAKES_TURNS.format(before=before, during=during))


def turns(worker):
    return (worker.folder / "turns").read_text()


def compiled(worker):
    return cell_table(read_records(worker.out)).set_index("strategy").loc["compile"]


def test_rivals_alternate_and_their_bursts_are_paired(worker):
    takes_turns(worker, during="while set(others()) != {'T'}: time.sleep(0.001)")
    assert worker.run(*SWEEP, "repeats=3", "time_limit=60") == 0
    assert turns(worker) == "ecceecce" + "ceecceec" + "ecceecce"
    cell = compiled(worker)
    assert cell.seconds_high == 3 * cell.seconds_low
    assert (cell.speedup_low, cell.speedup, cell.speedup_high) == pytest.approx((4 / 1.025, 4, 4.1))


def test_cells_that_nothing_compares_do_not_wait_for_each_other(worker):
    takes_turns(worker)
    assert worker.run(*SWEEP, "task=forces,train", "model=schnet_small,pme_small") == 0
    assert len({record["burst_group"] for record in read_records(worker.out)}) == 4


@pytest.mark.parametrize(("budget", "processes"), [(0, 3), (1e6, 6)])
def test_a_wide_ratio_gets_more_processes_within_the_budget(worker, budget, processes):
    takes_turns(worker, before="step *= 1.05 if process == 2 else 1")
    for _ in range(2):  # the second run finds them all
        assert worker.run(*SWEEP, "repeats=3", f"budget_seconds={budget}") == 0
        assert (compiled(worker).processes, len(worker.calls)) == (processes, 2 * processes)


def test_unsteady_bursts_get_more_turns_within_the_budget(worker):
    takes_turns(worker, during="seconds[-1] *= 1.3 ** (turn % 4 - 1.5) if step < 0.002 else 1")
    assert worker.run(*SWEEP, "repeats=3", "budget_seconds=1e6") == 0
    assert {len(record["bursts"]) for record in read_records(worker.out)} == {12}


def test_a_worker_that_dies_in_its_turn_costs_the_others_nothing(worker):
    takes_turns(worker, during="if strategy == 'compile' and turn: os.kill(os.getpid(), 11)")
    assert worker.run(*SWEEP) == 1
    dead, alive = read_records(worker.out)
    assert (dead["status"], alive["status"], alive["bursts"]) == ("error", "ok", [1] * 4)


def test_a_cell_that_does_not_fit_beside_another_is_measured_alone(worker):
    takes_turns(worker, before="if others(): raise MemoryError")
    assert worker.run(*SWEEP) == 0
    assert turns(worker) == "eeeecccc"
    assert len({record["burst_group"] for record in read_records(worker.out)}) == 2


def test_no_worker_starts_without_room_for_it(worker, monkeypatch):
    monkeypatch.setattr(memory, "default_limit", lambda: 3e9)
    monkeypatch.setattr(memory, "resident_bytes", lambda _: 2e9)
    takes_turns(worker)
    assert worker.run(*SWEEP) == 0
    assert (turns(worker), len(worker.calls)) == ("eeeecccc", 2)


def test_waiting_for_a_turn_counts_against_no_time_limit(worker, monkeypatch):
    class Clock:
        """An hour passes in each turn."""

        def monotonic(self):
            return 3600 * len(turns(worker))

    (worker.folder / "turns").touch()
    monkeypatch.setattr("forcebench.runner.process.time", Clock())
    takes_turns(worker)
    assert worker.run(*SWEEP, f"time_limit={4.5 * 3600}") == 0


def test_a_paused_worker_ends_with_a_runner_that_is_killed(worker):
    takes_turns(worker, during="(here / 'started').touch(); time.sleep(600)")
    script = "import sys; from forcebench.cli import main; sys.exit(main())"
    with subprocess.Popen(
        [sys.executable, "-c", script, "run", *worker.arguments, *SWEEP]
    ) as runner:
        try:
            worker.wait_until_started("started")
        finally:
            runner.send_signal(signal.SIGKILL)
    assert worker.leaves_no_orphan()
