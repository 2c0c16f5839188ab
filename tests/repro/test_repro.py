"""Real failures of a user's model. Only the last test starts real workers and scripts."""

import ast
import json
import runpy
import subprocess
import sys
import traceback
from contextlib import chdir, redirect_stdout
from io import StringIO

import pytest
import torch

import forcebench.repro
from forcebench.cli import main
from forcebench.records import write_json
from forcebench.runner.cells import plan
from forcebench.runner.jobs import JobFactory
from forcebench.runner.measure import completed
from forcebench.runner.overrides import parse_jobs
from forcebench.runner.store import Store
from forcebench.verify.precision import default_dtype
from forcebench.worker.cell import run_job

MODEL = """
import torch

class Once(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, gradient):
        return 2 * gradient

class Model(torch.nn.Module):
    cutoff = 3.0

    def __init__(self, width=4):
        super().__init__()
        self.radial, self.head = torch.nn.Linear(1, width), torch.nn.Linear(width, 1)

    def forward(self, batch):
        r = batch.vectors().norm(dim=1, keepdim=True)
        x = self.radial(r).tanh()
        pairs = self.head(FAULT)[:, 0] * (3 - r[:, 0].clamp(max=3)) ** 3
        return r.new_zeros(len(batch.cell)).index_add(0, batch.structure[batch.edges[0]], pairs)
"""


def in_process(*arguments):
    """The exit status and the output of `python ARGUMENTS`."""
    output, status = StringIO(), 0
    for name in ("mine", "forcebench_user_model", "forcebench.worker.repro"):
        sys.modules.pop(name, None)
    with pytest.MonkeyPatch.context() as patch, chdir("."), default_dtype(torch.float32):
        patch.setattr(sys, "argv", [str(arguments[-1 if arguments[0] != "-m" else 1])])
        patch.setattr(sys, "path", [*sys.path])
        patch.setattr(sys, "dont_write_bytecode", True)
        try:
            with redirect_stdout(output):
                if arguments[0] == "-m":
                    sys.argv += arguments[2:]
                    runpy.run_module(arguments[1], run_name="__main__")
                else:
                    runpy.run_path(str(arguments[0]), run_name="__main__")
        except SystemExit as stop:
            status = stop.code
        except Exception:
            status = 1
            traceback.print_exc(file=output)
    return status, output.getvalue()


class User:
    def __init__(self, folder):
        self.folder, self.script = folder, folder / "report" / "bug.py"
        self.model = folder / "private" / "mine.py"
        self.model.parent.mkdir()

    def writes(self, fault):
        self.model.write_text(MODEL.replace("FAULT", fault))

    def words(self, *words):
        model = ["model=custom", f"model.factory={self.model}:Model", "system.atoms=24"]
        quick = [f"threads={torch.get_num_threads()}", "min_seconds=0", "min_samples=1"]
        return [*model, *quick, f"out={self.folder}/out", *words]

    def runs(self, fault, *words, **fields):
        self.writes(fault)
        for name in ("mine", "forcebench_user_model"):
            sys.modules.pop(name, None)
        (job,) = JobFactory(self.folder).jobs(plan(parse_jobs(self.words(*words))))
        measured = run_job({"config": job.cell.config, "workload": job.workload.path}) | fields
        self.record = Store([job.out], "run").save(job, completed(measured, job, "run", 0), "")
        assert str(self.folder) not in self.record.read_text()
        return measured

    def asks(self, *more):
        return main(["repro", str(self.record), "--out", str(self.script), *more])

    def imports(self):
        nodes = list(ast.walk(ast.parse(self.script.read_text())))
        names = [x.module for x in nodes if isinstance(x, ast.ImportFrom)]
        names += [x.names[0].name for x in nodes if isinstance(x, ast.Import)]
        assert str(self.folder) not in self.script.read_text()
        return {name.partition(".")[0] for name in names} - sys.stdlib_module_names


@pytest.fixture
def user(tmp_path, monkeypatch, request):
    monkeypatch.setenv("FORCEBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(sys, "path", [*sys.path])  # a factory adds its folder
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr(forcebench.repro, "_run", lambda _, words, __: in_process(*words))
    return User(tmp_path)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("x.detach() * x", ["task=forces"]),
        ("x.detach() * x", ["task=stress", "strategy=functional"]),
        ("Once.apply(x)", ["task=train"]),
        ("Once.apply(x)", ["task=hvp"]),
        ("x.view(-1, 7, 11, 13)", ["task=train", "dtype=float64"]),
    ],
)
def test_a_fault_in_the_model_stands_until_the_model_is_mended(user, capsys, fault, words):
    assert user.runs(fault, *words)["status"] in ("wrong", "error")
    assert user.asks() == 0
    assert "needs torch and mine. It fails as the record did" in capsys.readouterr().out
    assert user.imports() == {"torch"}
    assert in_process(user.script)[0] == 1
    user.writes("x * x")
    assert in_process(user.script)[0] == 0


def test_a_module_s_factory_with_arguments_is_found_from_another_folder(user):
    with chdir(user.model.parent):
        words = "model.factory=mine:Model", "+model.width=6"
        assert user.runs("x.detach() * x", *words)["status"] == "wrong"
    assert user.asks() == 0 and "Model(width=6)" in user.script.read_text()
    assert in_process(user.script)[0] == 1
    user.writes("x * x")
    assert in_process(user.script)[0] == 0


def test_a_fault_in_torch_needs_nothing_else(user):
    assert user.runs("x", "task=train", "strategy=traced")["status"] == "wrong"
    assert user.asks() == 0 and user.imports() == {"torch"}
    user.model.unlink()
    status, output = in_process(user.script)
    assert status == 1 and "ok: forces" in output and "wrong: parameter_gradients" in output
    user.script.write_text(user.script.read_text().replace("(model, traced)", "(model, eager)"))
    assert in_process(user.script)[0] == 0


def test_what_plain_torch_does_not_show_goes_through_the_gate(user):
    sized = "x * (1 + (r.dtype == torch.float32 and len(batch.numbers) != 24))"
    assert "another_atom_count" in user.runs(sized)["reason"]
    assert user.asks() == 0 and user.imports() == {"forcebench"}
    assert "another_atom_count" in in_process(user.script)[1]
    user.writes("x")
    assert in_process(user.script) == (0, "ok\n")


def test_bad_input_gets_one_message(user, capsys, monkeypatch):
    def refused(*more):
        assert user.asks(*more) == 2
        return capsys.readouterr().err

    user.runs("x")
    assert "passed, so there is no failure" in refused()
    record = json.loads(user.record.read_text())
    write_json(user.record, record | {"status": "unavailable", "reason": "no GPU"})
    assert "says nothing about its cell: no GPU" in refused()
    user.record.write_text("{")
    assert "cannot read the record" in refused()
    assert not user.script.exists()

    assert user.runs("x", "strategy=custom_op")["status"] == "unsupported"
    assert "is no script of" in refused("--out", str(user.model))
    monkeypatch.setenv("FORCEBENCH_CACHE", str(user.folder / "another machine"))
    assert "KEY=PATH" in refused()
    assert user.asks(f"model.factory={user.model}:Model") == 0
    assert "unsupported: Model has no module with a native kernel" in in_process(user.script)[1]


@pytest.mark.slow
def test_real_processes_with_a_compiler_a_crash_and_limits(user, capsys):
    def fails():
        done = subprocess.run([sys.executable, user.script], capture_output=True, text=True)
        assert done.returncode
        return done.stdout + done.stderr

    user.writes("x")
    main(["run", *user.words("task=train", "strategy=compile_naive")])
    (user.record,) = user.folder.glob("out/records/*.json")
    assert f"log: {user.record.with_suffix('.log')}" in capsys.readouterr().out
    assert 'File "torch/autograd/' in user.record.with_suffix(".log").read_text()
    assert user.asks() == 0 and user.imports() == {"torch"}
    assert "It fails as the record did" in capsys.readouterr().out

    user.runs("x", status="error", reason="the worker was killed by signal 6 (Aborted)")
    user.writes("__import__('os').abort()")
    assert user.asks() == 0 and "It fails as the record did" in capsys.readouterr().out

    user.runs("x", "time_limit=0.5", status="timeout", reason="it passed its time limit")
    assert user.asks() == 0 and "Timeout" in fails()
    user.runs("x", status="out_of_memory", reason="the worker passed its memory limit of 0.05 GB")
    assert user.asks() == 0 and "it passed 0.05 GB" in fails()
