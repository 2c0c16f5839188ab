import pytest

from forcebench.analysis.diagnoses import catalogue, diagnosed
from forcebench.analysis.pitfalls import SECTIONS
from forcebench.analysis.tables import cell_table

ZERO = "forces: zero or missing where the reference is not"


@pytest.mark.parametrize(
    "strategy, outcome, name",
    [
        ("compile_naive", {"status": "wrong", "reason": ZERO}, "custom-op"),
        ("functional", {"status": "wrong", "reason": ZERO}, "unexplained-wrong"),
        ("compile", {"status": "error", "reason": "KeyError: 3"}, "unexplained-error"),
        ("compile", {"status": "timeout"}, "timeout"),
        ("compile", {"expected": "error"}, "no-longer-fails"),
    ],
)
def test_a_pitfall_is_named_only_where_it_fits(record, strategy, outcome, name):
    passed, other = diagnosed(cell_table([record(), record(strategy, **outcome)])).itertuples()
    assert (passed.diagnosis, other.diagnosis) == ("", name)
    assert other.instead == ("eager" if "status" in outcome else "")


def test_evidence_names_tables_that_exist():
    assert {name for one in catalogue().values() for name in one.evidence} <= set(SECTIONS)
