import math

import pytest

from forcebench.analysis.units import number, times


@pytest.mark.parametrize(
    "value, text",
    [(12345.6, "12,346"), (9.996, "10.0"), (-0.12345, "-0.123"), (2e-5, "2.0e-05"), (0, "0")],
)
def test_number(value, text):
    assert number(value) == text


def test_times():
    assert times(4, 3, 6.04) == "4.00× (3.0 to 6.0)"
    assert (times(0.254), times(math.nan)) == ("0.25×", "-")
