"""`forcebench launch` around plain Python. `test_trainers.py` has the real trainers."""

import os
import platform
import signal
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from forcebench.accelerating import watcher
from forcebench.cli import main
from forcebench.integrations.common.tally import Tally

LAUNCH = [str(Path(sys.executable).with_name("forcebench")), "launch"]
MODEL = """
import torch
class TorchMD_Net(torch.nn.Module):
    def forward(self, x):
        return x + 1
"""
LAZY = """
import torch
class Mine(torch.nn.Sequential):
    def forward(self, x, module):
        return super().forward(x)
print(Mine(torch.nn.LazyLinear(1))(torch.ones(1), module=0).shape)
"""
CALL = "from torchmdnet.models.model import TorchMD_Net; print(TorchMD_Net()(1))"


def launched(code, *arguments, folder=None, options=()):
    variables = os.environ | ({"PYTHONPATH": str(folder)} if folder else {})
    command = [*LAUNCH, *options, sys.executable, "-c", code, *arguments]
    return subprocess.run(command, env=variables, capture_output=True, text=True)


@pytest.fixture
def package(tmp_path):
    """A folder with a torchmd-net whose model is none that we know."""
    (models := tmp_path / "torchmdnet/models").mkdir(parents=True)
    for folder in (models, models.parent):
        (folder / "__init__.py").touch()
    (models / "model.py").write_text(MODEL)
    return tmp_path


def test_arguments_and_exit_status_are_passed_on():
    words = ["--strategy", "x", "-h", "--", "two words", "--config=a.yaml"]
    done = launched("import sys; print(sys.argv[1:], 'torch' in sys.modules); sys.exit(7)", *words)
    assert (done.returncode, done.stdout, done.stderr) == (7, f"{words} False\n", "")


@pytest.mark.parametrize(
    ("sent", "status"), [(signal.SIGUSR1, 3), (signal.SIGTERM, -signal.SIGTERM)]
)
def test_signals_reach_the_trainer(sent, status):
    code = (
        "import signal, sys, time; signal.signal(signal.SIGUSR1, lambda *_: sys.exit(3)); "
        "print(flush=True); time.sleep(60)"
    )
    with subprocess.Popen([*LAUNCH, sys.executable, "-c", code], stdout=subprocess.PIPE) as trainer:
        trainer.stdout.readline()
        trainer.send_signal(sent)
        assert trainer.wait() == status


def test_a_model_is_met_on_its_first_call_in_a_child_process_too(package):
    code = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {CALL!r}], check=True)"
    done = launched(code, folder=package)
    assert (done.returncode, done.stdout) == (0, "2\n")
    reason, summary = done.stderr.splitlines()
    assert "TorchMD_Net runs as before" in reason
    assert summary.startswith("forcebench: summary: replaced nothing of TorchMD_Net; 0 of 1 calls")


def test_strict_stops_at_a_model_that_would_run_as_before(package):
    done = launched(CALL, folder=package, options=["--strict"])
    assert (done.returncode, done.stdout) == (1, "")
    assert "TorchMD_Net would run as before, which strict forbids" in done.stderr


def test_strict_stops_a_command_whose_python_lacks_forcebench(tmp_path):
    venv.create(tmp_path)
    command = [str(tmp_path / "bin/python"), "-c", "print(1)"]
    as_child = [sys.executable, "-c", f"import subprocess; subprocess.run({command})"]
    for words, status, printed in [
        (command, 0, "1\n"),
        (["--strict", *command], 2, ""),
        (["--strict", *as_child], 0, "1\n"),
    ]:
        done = subprocess.run([*LAUNCH, *words], capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (status, printed)
        assert "not installed for" in done.stderr


def test_a_model_that_we_do_not_know_is_named():
    done = launched(LAZY)
    assert done.stdout == "torch.Size([1])\n"
    assert "summary: nothing was accelerated: Mine runs as before" in done.stderr


def test_our_own_model_is_not_called_unknown():
    code = (
        "import ase, forcebench; from forcebench.models.schnet import SchNet; "
        "forcebench.Calculator(SchNet([1]), 'eager').get_forces(ase.Atoms('H'))"
    )
    done = launched(code, options=["--strict"])
    assert (done.returncode, done.stderr) == (0, "")


def test_strict_stops_a_training_of_a_library_s_model_at_its_first_step():
    code = (
        "import torch; model = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.Linear(1, 1)); "
        "model(torch.ones(1)).backward(); torch.optim.SGD(model.parameters()).step(); print(1)"
    )
    done = launched(code, options=["--strict"])
    assert not done.stdout and "Sequential would run as before, which strict" in done.stderr


def test_a_run_that_calls_no_model_says_so(package):
    assert "nothing was accelerated" in launched("import torchmdnet", folder=package).stderr


def test_of_several_processes_the_first_rank_sums_up_and_any_with_a_fallback(monkeypatch, capsys):
    tally = Tally("the forward of Toy", on_kernels=199, on_tables=3)
    monkeypatch.setattr(watcher, "TALLIES", {"Toy": tally})

    def said(rank, started=None):
        monkeypatch.setenv("RANK", rank)
        watcher.Watcher("auto", False).sum_up(0, started or os.getpid())
        return capsys.readouterr().err

    assert "rank 0: replaced the forward of Toy; 199 of 199 calls (100 %)" in (line := said("0"))
    assert "3 of them read tables (`--strategy custom_op`" in line
    assert not said("1") and not said("0", started=1)  # as in a data loader's worker
    tally.as_before["it has hooks"] += 1
    assert "200 calls (99 %)" in (line := said("1")) and "1 ran as before: it has hooks" in line


FAULTS = """
import resource
from forcebench.integrations.common.tally import AFTER_A_CHECK
for action in AFTER_A_CHECK:
    action()
for _ in range(3):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    blocks = [b"x" * 2**23 for _ in range(16)]
    del blocks
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only its allocator is set")
def test_freed_memory_is_kept_unless_the_user_has_set_the_allocator():
    def faults(**own):
        variables = {k: x for k, x in os.environ.items() if "MALLOC" not in k} | own
        return int(subprocess.check_output([*LAUNCH, sys.executable, "-c", FAULTS], env=variables))

    assert 10 * faults() < faults(MALLOC_TRIM_THRESHOLD_="0")


def test_the_help_lists_the_trainers_and_the_options(capsys):
    with pytest.raises(SystemExit):
        main(["launch", "--help"])
    shown = capsys.readouterr().out
    assert all(word in shown for word in ("sevenn", "nequip-train", "--strict", "custom_op"))


def test_the_environments_own_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('mine')")
    assert launched("pass", folder=tmp_path).stdout == "mine\n" * 2  # the launcher's, then ours


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["no_such_trainer"], "there is no command no_such"),
        (["--strategy", "x", "dp"], "unknown strategy"),
    ],
)
def test_bad_input_gets_one_message(words, message, capsys):
    assert main(["launch", *words]) == 2
    assert message in capsys.readouterr().err
