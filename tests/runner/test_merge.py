import errno
import json
import shutil
from pathlib import Path

import pytest

from forcebench.cli import main
from forcebench.records import read_records, write_json

STORED = Path(__file__).parents[1] / "fixtures/schema_1"


@pytest.fixture
def folders(tmp_path):
    return [shutil.copytree(STORED, tmp_path / name) for name in ("ours", "theirs")]


def edit(folder, change):
    path = folder / "records/ok.json"
    record = json.loads(path.read_text())
    change(record)
    path.write_text(json.dumps(record))


def test_two_machines_make_one_report_and_merging_again_adds_nothing(folders, capsys):
    ours, theirs = folders
    edit(theirs, lambda record: record["environment"]["hardware"].update(cpu="Another"))
    assert main(["merge", str(ours), str(theirs)]) == 2
    assert "already stands for cpu" in capsys.readouterr().err
    for _ in range(2):
        assert main(["merge", str(ours), str(theirs), "--machine", "laptop"]) == 0
        assert len(read_records(ours)) == 4
    assert "2 were there already" in capsys.readouterr().out
    assert main(["report", str(ours)]) == 0
    assert (ours / "site/index.html").read_text().count("Measured on ") == 2


@pytest.mark.parametrize("suite", ["launch", "dynamics"])
def test_the_records_of_trainers_and_simulations_merge(suite, tmp_path):
    published = Path(__file__).parents[2] / "results" / suite
    assert main(["merge", str(tmp_path), str(published)]) == 0
    assert len(read_records(tmp_path)) == len(read_records(published))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda r: r["errors"].update(forces=0.5), "outside the tolerance"),
        (lambda r: r["errors"].update(forces=None), "outside the tolerance"),
        (lambda r: r.update(checks=[]), "not been through the gate"),
        (lambda r: r.update(seconds=[-1]), "positive numbers"),
        (lambda r: r.update(schema=2), "upgrade it"),
        (lambda r: r["environment"].pop("workload"), "does not say which"),
    ],
)
def test_one_bad_record_stops_the_whole_folder(folders, change, words, tmp_path, capsys):
    edit(folders[1], change)
    assert main(["merge", str(tmp_path / "new"), str(folders[1])]) == 2
    message = capsys.readouterr().err
    assert words in message
    assert "ok.json" in message
    assert not (tmp_path / "new").exists()


def test_paths_are_cut_down_on_the_way_in(folders, tmp_path):
    edit(folders[1], lambda record: record["config"]["system"].update(path="~/data/a.xyz"))
    assert main(["merge", str(tmp_path / "new"), str(folders[1])]) == 0
    assert read_records(tmp_path / "new")[0]["config"]["system"]["path"] == "a.xyz"


def test_no_record_is_overwritten(folders, capsys):
    edit(folders[1], lambda record: record.update(seconds=[1.0]))
    assert main(["merge", *map(str, folders)]) == 2
    assert "another record has that name" in capsys.readouterr().err
    assert read_records(folders[0]) == read_records(STORED)


def test_a_write_that_fails_takes_back_those_before_it(folders, tmp_path, monkeypatch):
    def write_one(path, record):
        if any(path.parent.glob("*.json")):
            raise OSError(errno.ENOSPC, "No space left on device")
        write_json(path, record)

    monkeypatch.setattr("forcebench.runner.merge.write_json", write_one)
    assert main(["merge", str(tmp_path / "new"), str(folders[1])]) == 2
    assert not list((tmp_path / "new/records").iterdir())


def test_a_stored_name_that_is_not_utf8_can_be_shown(folders):
    edit(folders[0], lambda record: record["config"]["system"].update(path="caf\udce9.xyz"))
    assert "caf?.xyz" in [one["config"]["system"].get("path") for one in read_records(folders[0])]


def test_one_label_is_one_instruction_set_unless_the_cell_chose_it(folders, tmp_path, capsys):
    edit(folders[1], lambda record: record["environment"]["hardware"].update(instruction_set="SVE"))
    assert main(["merge", *map(str, folders)]) == 2
    assert "already stands for instruction_set" in capsys.readouterr().err
    edit(folders[1], lambda record: record["config"]["target"].update(instruction_set="none"))
    (folders[1] / "records/ok.json").rename(folders[1] / "records/chosen.json")
    assert main(["merge", *map(str, folders)]) == 0
