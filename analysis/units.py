"""Numbers as the page and the figures print them."""

import math

MISSING = "-"
MEGABYTE = 1e6


def number(value: float, digits: int = 3) -> str:
    """`digits` significant digits, but every digit before the point."""
    if not math.isfinite(value):
        return MISSING
    if value == 0:
        return "0"
    magnitude = int(f"{value:.{digits - 1}e}".partition("e")[2])
    if magnitude < -3:
        return f"{value:.1e}"
    return f"{value:,.{max(0, digits - 1 - magnitude)}f}"


def count(value: float) -> str:
    return "never" if value == math.inf else MISSING if math.isnan(value) else f"{value:,.0f}"


def times(value: float, low: float = math.nan, high: float = math.nan) -> str:
    if math.isnan(value):
        return MISSING
    ratio = f"{number(value, 2 if value < 1 else 3)}×"
    return ratio if math.isnan(low + high) else f"{ratio} ({number(low, 2)} to {number(high, 2)})"


def error(value: float) -> str:
    return "NaN" if value == math.inf else MISSING if math.isnan(value) else f"{value:.1e}"


def plural(amount: int, noun: str) -> str:
    return f"1 {noun}" if amount == 1 else f"{amount:,} {noun}s"
