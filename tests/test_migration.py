"""The older files of `make bench-launch`, `bench-hessian` and `bench-convergence`."""

import json
import shutil
from pathlib import Path

import pytest

from forcebench.analysis.report import write_report
from forcebench.records import read_records

STORED = Path(__file__).parent / "fixtures/side_runs"
FILES = sorted(STORED.glob("*.json"))


def numbers(content):
    if isinstance(content, dict | list):
        inner = content.values() if isinstance(content, dict) else content
        return {number for one in inner for number in numbers(one)}
    return {content} if isinstance(content, int | float) and type(content) is not bool else set()


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_every_number_is_kept_and_none_is_added(path, tmp_path):
    shutil.copy(path, tmp_path)
    stored, records = json.loads(path.read_text()), read_records(tmp_path)
    assert numbers([record | {"schema": None} for record in records]) == numbers(stored)
    assert {record["environment"]["commit"] for record in records} == {stored["commit"]}
    assert not any(record["checks"] or "fingerprint" in record["environment"] for record in records)


def test_they_make_a_report(tmp_path):
    shutil.copytree(STORED, tmp_path / "old")
    assert "make bench-hessian" in (write_report(tmp_path / "old").parent / "cells.csv").read_text()


def test_a_damaged_file_is_named_and_a_foreign_one_left_alone(tmp_path, caplog):
    stored = json.loads((STORED / "dp.json").read_text())
    (tmp_path / "dp.json").write_text(json.dumps(stored | {"runs": {}}))
    (tmp_path / "mine.json").write_text("[1]")
    (tmp_path / "records").mkdir()
    assert read_records(tmp_path) == []
    assert "dp.json" in caplog.text and "mine.json" not in caplog.text


def test_a_training_that_ended_outside_its_limits_is_wrong(tmp_path):
    stored = json.loads((STORED / "tabulated-0.json").read_text())
    stored["errors"]["hvp"] = 1.0
    (tmp_path / "run.json").write_text(json.dumps(stored))
    assert [record["status"] for record in read_records(tmp_path)] == ["wrong"]
