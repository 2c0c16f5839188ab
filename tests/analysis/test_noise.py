import json

import pytest

from forcebench.analysis import noise


@pytest.fixture
def folder(tmp_path, record):
    def store(place, times, task="train", model="mace", machine="desk", yardstick=1.0):
        (records := tmp_path / place / "records").mkdir(parents=True, exist_ok=True)
        for repeat, seconds in enumerate(times):
            turns = {"bursts": [5], "burst_group": f"{model} {task} {repeat}", "repeat": repeat}
            one = record(
                seconds=seconds,
                model=model,
                task=task,
                environment={"machine": machine},
                yardstick_seconds=[yardstick] * 5,
                **turns,
            )
            (records / f"{model}-{task}-{machine}-{repeat}.json").write_text(json.dumps(one))

    for machine, seconds in {"a": 1.0, "b": 1.0, "c": 1.2}.items():
        store("twins", [seconds] * 3, machine=machine)
    store("planted-0/base", [1.0] * 3)
    store("planted-0/head", [1.0, 1.5, 1.1])
    for task, model, slowed in (
        ("train", "mace", 1.09),
        ("train", "pme", 1.11),
        ("stress", "pme", 1),
    ):
        store("planted-10/base", [2.0] * 3, task, model, yardstick=1.6)
        store("planted-10/head", [2 * slowed] * 3, task, model)
    return tmp_path


def test_misses_of_the_interval_and_alarms_are_counted(folder):
    found = noise.listing(noise.known_ratios(folder)).without("median interval")
    assert found.rows == [
        ["equal cells of the study", "1.00 to 1.20", "1 of 3", "2", "2"],
        # A wide interval raises no alarm, and the planted wait leaves other tasks as they were.
        ["watched cells, unchanged", "1.00 to 1.18", "2 of 2", "0", "0"],
        ["watched cells, 10 % slower", "1.09 to 1.11", "2 of 2", "1", "2"],
    ]


def test_two_runs_of_one_commit_show_what_the_yardstick_removes(folder):
    (moved,) = noise.between_runs(folder).to_dict("records")
    assert moved == pytest.approx({"raw": 2.0, "relative": 1.25})
