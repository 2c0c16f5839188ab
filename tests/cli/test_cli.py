import subprocess
import sys
import tempfile

from forcebench.cli import main
from forcebench.records import blank_record, read_records


def test_a_real_cell_from_the_command_to_its_record(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    cell = ["model=schnet_small", "model.channels=8", "system.atoms=24", "min_seconds=0"]
    assert main(["run", *cell]) == 0

    (record,) = read_records(tmp_path / "results/local")
    assert record.keys() == blank_record().keys()
    assert (record["status"], record["atoms"]) == ("ok", 24)
    assert record["errors"]["forces"] < record["tolerances"]["forces"]
    assert record["environment"]["allocator"] == "warm"
    assert str(tmp_path) not in str(record)
    assert [path.name for path in tmp_path.iterdir() if path.is_dir()] == ["results"]
    assert "schnet_small, forces, water, 24 atoms: eager" in capsys.readouterr().out


def test_bad_input_is_one_line_and_imports_no_torch(tmp_path):
    script = (
        "import sys; from forcebench.cli import main;"
        "status = main(['run', 'system.atoms=100']);"
        "assert 'torch' not in sys.modules; sys.exit(status)"
    )
    ended = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert ended.returncode == 2
    (line,) = ended.stderr.splitlines()
    assert "atoms" in line
    assert not list(tmp_path.iterdir())


def test_report_refuses_a_folder_without_records(tmp_path, capsys):
    assert main(["report", str(tmp_path)]) == 2
    assert "no records" in capsys.readouterr().err


def test_list_shows_values_with_their_keys(capsys):
    assert main(["list"]) == 0
    shown = capsys.readouterr().out
    for text in ("custom_op_compile", "hidden_l=1", "32 cells", "time_limit="):
        assert text in shown
