"""`forcebench launch` around plain Python. `test_trainers.py` has the real trainers."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from forcebench.cli import main

LAUNCH = [str(Path(sys.executable).with_name("forcebench")), "launch"]
MODEL = """
import torch
class TorchMD_Net(torch.nn.Module):
    def forward(self, x):
        return x + 1
"""
CALL = "from torchmdnet.models.model import TorchMD_Net; print(TorchMD_Net()(1))"


def launched(code, *arguments, folder=None):
    variables = os.environ | ({"PYTHONPATH": str(folder)} if folder else {})
    command = [*LAUNCH, sys.executable, "-c", code, *arguments]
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
    (reason,) = done.stderr.splitlines()
    assert "TorchMD_Net runs as before" in reason


def test_strict_reaches_accelerate(package):
    spy = (
        "import forcebench.accelerating.launching as x; x.accelerate = lambda *_, **y: exit(str(y))"
    )
    command = [*LAUNCH, "--strict", sys.executable, "-c", f"{spy}; {CALL}"]
    variables = os.environ | {"PYTHONPATH": str(package)}
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.stderr.splitlines() == ["{'strict': True}"]


def test_a_run_that_calls_no_model_says_so(package):
    assert "nothing was accelerated" in launched("import torchmdnet", folder=package).stderr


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
