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
