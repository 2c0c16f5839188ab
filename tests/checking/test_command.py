import tempfile

import faulty_models
import pytest

from forcebench.cli import main
from forcebench.records import read_records

FILE = faulty_models.__file__


def test_the_status_is_the_verdict(capsys):
    assert main(["check", f"{FILE}:Sound", "system=molecules", "dtype=float64"]) == 0
    assert "Sound, eager, float64: ok" in capsys.readouterr().out
    assert main(["check", f"{FILE}:VolumeTermMissing"]) == 1
    assert "WRONG: stress" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("source", "arguments", "words"),
    [
        ("", ["other.py:build"], "there is no file other.py"),
        ("", ["mine.py"], "FILE.py:FACTORY"),
        ("def make(): pass", ["mine.py:build"], "it defines make"),
        ("\nimport not_installed", ["mine.py:build"], "mine.py:2: the file cannot be imported"),
        ("def build(): 1 / 0", ["mine.py:build"], "mine.py:1: build() fails: ZeroDivisionError"),
        ("def build(width): pass", ["mine.py:build"], "width"),
        ("def build(): return 3", ["mine.py:build"], "must return a torch.nn.Module"),
        ("from torch.nn import Tanh", ["mine.py:Tanh"], "cutoff"),
        ("", ["mine.py:build", "task=train"], "unknown key 'task'"),
        ("", [f"{FILE}:Sound", "strategy=custom_op"], "no module with a native kernel"),
    ],
)
def test_bad_input_is_one_message(source, arguments, words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(source)
    assert main(["check", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line


def test_a_custom_model_is_measured_anew_after_an_edit(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    file = tmp_path / "my model.py"
    cell = ["run", "model=custom", f"model.factory={file}:Mine", "task=train", f"out={tmp_path}"]
    for name, status, exit_status in (("Sound", "ok", 0), ("SavedSlope", "wrong", 1)):
        file.write_text(f"{faulty_models.__loader__.get_source('faulty_models')}\nMine = {name}")
        assert main([*cell, "system.atoms=24", "min_seconds=0"]) == exit_status
        (record,) = read_records(tmp_path)
        assert record["status"] == status
        assert record["config"]["model"]["factory"] == "my model.py:Mine"
