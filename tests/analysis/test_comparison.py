import json

import pytest

from forcebench.cli import main

BASE = [0.95, 1.0, 1.1]


@pytest.fixture
def compared(tmp_path, capsys):
    def run(*sides):
        for name, records in zip("ab", sides, strict=True):
            (tmp_path / name / "records").mkdir(parents=True)
            for number, record in enumerate(records):
                (tmp_path / name / f"records/{number}.json").write_text(json.dumps(record))
        status = main(["compare", str(tmp_path / "a"), str(tmp_path / "b")])
        return status, " ".join("".join(capsys.readouterr()).split())

    return run


@pytest.mark.parametrize(
    ("times", "fields", "status", "words"),
    [
        ([1.25, 1.3, 1.4], {}, 1, "1.30× (1.1 to 1.5) 1.00× slower"),
        ([1.0, 1.3, 1.4], {}, 0, "1.30× (0.91 to 1.5)"),
        ([0.5, 0.5, 0.6], {}, 0, "faster"),
        ([2.0], {}, 0, "no interval and no verdict"),
        (BASE, {"peak_bytes": 1.1 * 2**30}, 1, "more memory"),
        (BASE, {"status": "wrong"}, 1, "no longer ok"),
        (BASE, {"errors": {"forces": 9e-6}}, 0, "1.00×"),
    ],
)
def test_what_counts_as_worse(compared, processes, times, fields, status, words):
    other = {"machine": "laptop", "torch": "2.14.0"}
    found, printed = compared(
        processes("eager", BASE), processes("eager", times, environment=other, **fields)
    )
    assert (found, words in printed) == (status, True), printed
    assert "on laptop, torch 2.14.0" in printed


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"environment": {"workload": "other"}}, "different structures"),
        ({"environment": {"checkpoint": "other"}}, "different checkpoints"),
        ({"atoms": 24}, "no cell with the same config"),
    ],
)
def test_other_work_is_refused(compared, processes, change, words):
    status, printed = compared(processes("eager", BASE), processes("eager", BASE, **change))
    assert (status, words in printed) == (2, True), printed


def test_a_folder_of_two_machines_is_refused(compared, record):
    mixed = [record(), record(environment={"machine": "laptop"})]
    status, printed = compared(mixed, [record()])
    assert (status, "more than one machine" in printed) == (2, True)


@pytest.mark.parametrize(("torch", "status"), [("2.13.0", 0), ("2.14.0", 1)])
def test_the_yardstick_excuses_a_slow_machine_but_not_a_slow_torch(
    compared, processes, torch, status
):
    before = processes("eager", [1.0] * 3, yardstick_seconds=[0.1] * 5)
    after = processes(
        "eager", [1.5] * 3, yardstick_seconds=[0.15] * 5, environment={"torch": torch}
    )
    assert compared(before, after)[0] == status


def test_a_comparison_of_failures_alone_fails(compared, processes):
    status, printed = compared(*2 * [processes("eager", BASE, status="wrong")])
    assert (status, "No cell is ok on both sides" in printed) == (1, True)
