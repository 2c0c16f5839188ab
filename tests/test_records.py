import json
import math
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

from forcebench.analysis.report import write_report
from forcebench.errors import InputError
from forcebench.records import AXES, blank_record, read_records, write_json

SOUND = blank_record() | {"cell": dict.fromkeys(AXES, "x"), "status": "ok", "seconds": [0.5]}


def test_a_record_comes_back_as_written(tmp_path):
    write_json(tmp_path / "records/a.json", SOUND)
    assert read_records(tmp_path) == [SOUND]


def test_a_record_from_before_a_move_reads_as_one_from_after(tmp_path):
    def stored(name, model, strategy):
        config = {"model": {"_target_": model, "layers": 2}, "strategy": {"_target_": strategy}}
        write_json(tmp_path / f"records/{name}.json", record := SOUND | {"config": config})
        return record

    stored("a", "forcebench.models.upstream.pme.UpstreamPME", "mine.models.upstream.pme.Own")
    moved = "forcebench.integrations.torchpme.benchmark.UpstreamPME"
    today = stored("b", moved, "mine.models.upstream.pme.Own")
    assert read_records(tmp_path) == [today, today]


def test_every_published_record_names_modules_that_exist():
    folders = (Path(__file__).parents[1] / "results").glob("*/records")
    configs = [record["config"] for folder in folders for record in read_records(folder.parent)]
    targets = {config[axis].get("_target_") for config in configs for axis in AXES[:-1]} - {None}
    assert any("integrations" in target for target in targets)
    assert all(find_spec(target.rpartition(".")[0]) for target in targets)


def test_a_refused_write_leaves_the_old_file_and_nothing_else(tmp_path):
    write_json(tmp_path / "a.json", {"value": 1})
    with pytest.raises(ValueError, match="JSON"):
        write_json(tmp_path / "a.json", {"value": math.nan})
    assert [json.loads(path.read_text()) for path in tmp_path.iterdir()] == [{"value": 1}]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[1]",
        json.dumps(SOUND)[:50],
        json.dumps(SOUND | {"peak_bytes": math.nan}),
        json.dumps(SOUND | {"cell": {"model": "x"}}),
        json.dumps(SOUND | {"status": "fine"}),
        json.dumps(SOUND | {"seconds": ["1"]}),
        json.dumps(SOUND | {"seconds": []}),
        json.dumps(SOUND | {"errors": 3}),
        json.dumps(SOUND | {"errors": {"forces": "small"}}),
        json.dumps(SOUND | {"atoms": "many"}),
        json.dumps(SOUND | {"environment": {"hardware": "laptop"}}),
    ],
    ids=range(12),
)
def test_a_damaged_record_is_named_and_skipped(tmp_path, caplog, text):
    write_json(tmp_path / "records/sound.json", SOUND)
    (tmp_path / "records/broken.json").write_text(text)
    assert read_records(tmp_path) == [SOUND]
    assert "broken.json" in caplog.text


def test_a_newer_schema_is_refused(tmp_path):
    write_json(tmp_path / "records/a.json", {"schema": 2})
    with pytest.raises(InputError, match=r"a\.json has schema 2"):
        read_records(tmp_path)


def test_a_folder_without_records_is_refused(tmp_path):
    with pytest.raises(InputError, match="no records folder"):
        read_records(tmp_path)


def test_records_of_the_first_release_open_whole_and_report(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "fixtures/schema_1", tmp_path / "old")
    stored = [json.loads(path.read_text()) for path in sorted(folder.glob("records/*.json"))]
    records = read_records(folder)
    assert [record["status"] for record in records] == ["ok", "out_of_memory"]
    for record, original in zip(records, stored, strict=True):
        assert {key: record[key] for key in original} == original
    assert "custom_op" in write_report(folder).read_text()
