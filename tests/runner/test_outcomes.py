import pytest

from forcebench.errors import InputError
from forcebench.records import read_records
from forcebench.runner.outcomes import declaration

CELL = {"task": "train", "dtype": "float32"}


@pytest.mark.parametrize(
    ("task", "status", "reason", "expected", "exit_status"),
    [
        ("train", "error", "aot_autograd does not currently support double backward", "error", 0),
        ("train", "error", "KeyError: 3", "ok", 1),
        ("train", "ok", None, "error", 1),
        ("forces", "error", "double backward", "ok", 1),
        ("forces", "wrong", "forces are zero", "ok", 1),
        ("forces", "ok", None, "ok", 0),
    ],
)
def test_a_declaration_is_checked_both_ways(worker, task, status, reason, expected, exit_status):
    worker.does(f"result.update(status={status!r}, reason={reason!r})")
    assert worker.run("strategy=compile_naive", f"task={task}") == exit_status
    assert read_records(worker.out)[0]["expected"] == expected
    assert "expect" not in worker.calls[0]["job"]["config"]["strategy"]


def test_the_first_match_counts():
    rules = [
        {"when": {"task": "train", "dtype": "float64"}, "status": "timeout"},
        {"when": {"task": ["hvp", "train"]}, "status": "unsupported"},
        {"status": "wrong"},
    ]
    assert declaration(CELL, rules).required.status == "unsupported"


def test_an_optional_outcome_excuses_itself_only():
    declared = declaration(CELL, [{"status": "out_of_memory", "optional": True}])
    expected = [declared.expected(status, None) for status in ("ok", "out_of_memory", "timeout")]
    assert expected == ["ok", "out_of_memory", "ok"]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"status": "error"}, "needs a reason"),
        ({"status": "broken"}, "out_of_memory"),
        ({"status": "wrong", "if": {}}, "'if'"),
        ({"status": "wrong", "when": {"task": "trian"}}, "did you mean train"),
        ({"status": "wrong", "when": {"tusk": "train"}}, "did you mean task"),
    ],
)
def test_a_malformed_declaration_is_refused(rule, message):
    with pytest.raises(InputError, match=message):
        declaration(CELL, [rule])


@pytest.mark.parametrize(
    ("when", "torch", "build", "required"),
    [
        ({"torch": "<2.15"}, "2.13.0+cpu", "abc", "wrong"),
        ({"torch": "<2.15"}, "2.15.0.dev20261224+cu130", "abc", "ok"),
        ({"torch": ">=2.15"}, "2.15.0a0+git1234567", "abc", "wrong"),
        ({"torch": ">=2.11"}, None, None, "ok"),
        ({"torch_build": ["1234567", "cf30153"]}, "2.13.0", "cf30153c4c", "wrong"),
        ({"torch": "==2.13.*", "torch_build": "1234567"}, "2.13.0", "cf30153c4c", "ok"),
    ],
)
def test_an_outcome_holds_on_the_torch_that_it_names(when, torch, build, required):
    declared = declaration(CELL, [{"when": when, "status": "wrong"}])
    assert declared.under({"torch": torch, "torch_build": build}).required.status == required


@pytest.mark.parametrize("when", [{"torch": 2.13}, {"torch": ""}, {"torch_build": 1234567}])
def test_a_torch_that_is_no_range_or_hash_is_refused(when):
    with pytest.raises(InputError, match=f"{next(iter(when))} in a declared outcome is"):
        declaration(CELL, [{"when": when, "status": "wrong"}])


def test_a_crash_is_declared_for_one_torch_though_the_worker_names_none(worker, monkeypatch):
    (worker.folder / "strategy").mkdir()
    (worker.folder / "strategy/brittle.yaml").write_text(
        "defaults: [eager, _self_]\nname: brittle\n"
        "expect: [{when: {torch: '<2.14'}, status: error, reason: signal 6}]"
    )
    monkeypatch.setenv("FORCEBENCH_CONFIGS", str(worker.folder))
    worker.does("os.abort()")
    assert worker.run("strategy=brittle") == 0
    (worker.folder / "torch").write_text("__version__ = '2.14.0'")
    assert worker.run("strategy=brittle") == 1
    assert len(worker.calls) == 2
