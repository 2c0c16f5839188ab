"""The ratio of two cells' times, from bursts that they took in turn, and how well it is known.

The two bursts of one turn met the same machine, so their ratio is free of its drift. A process has
a speed of its own too, by where its memory lies, which no number of bursts averages out. So each
pair of processes gives one ratio, and the interval comes from how those differ.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from statistics import fmean, median, stdev

from forcebench.records import Record

PROCESSES_FOR_INTERVAL = 3
# As a factor either way. Measuring stops here, and no interval is given as narrower: a run stops
# sooner if its first processes agree by luck, and their spread alone would then promise too much.
NARROW = 1.025
_STANDARD_ERROR_OF_MEDIAN = 1.86  # times the median absolute deviation, over the root of the count

# Each process's median of each burst, by the group of processes that it took turns with.
Bursts = Mapping[str, Sequence[float]]


def bursts_of(records: Iterable[Record], net: bool = False) -> Bursts:
    """Of the processes that passed. `net` leaves out each one's `overhead_seconds`."""
    found = {}
    for record in records:
        if record["status"] == "ok" and record.get("burst_group"):
            overhead = median(record.get("overhead_seconds") or [0]) if net else 0
            spans = pairwise(accumulate(record["bursts"], initial=0))
            medians = [median(record["seconds"][start:end]) - overhead for start, end in spans]
            if min(medians, default=0) > 0:
                found[record["burst_group"]] = medians
    return found


def paired_ratio(above: Bursts, below: Bursts) -> tuple[float, float, float]:
    """The ratio and its 95 % interval. What too few pairs of processes leave unknown is NaN."""
    from scipy.special import stdtrit

    ratios = [median(_log_ratios(above[group], below[group])) for group in above if group in below]
    mean, half = fmean(ratios or [math.nan]), math.nan
    if (pairs := len(ratios)) >= PROCESSES_FOR_INTERVAL:
        half = max(stdtrit(pairs - 1, 0.975) * stdev(ratios) / math.sqrt(pairs), math.log(NARROW))
    return math.exp(mean), math.exp(mean - half), math.exp(mean + half)


def alarms(ratio: float, low: float, high: float, factor: float) -> tuple[bool, bool]:
    """Whether it is surely slower, and surely faster. Without an interval, the factor decides."""
    return ratio > factor and not low <= 1, ratio < 1 / factor and not high >= 1


def needs_more_processes(above: Bursts, below: Bursts, factor: float | None = None) -> bool:
    """With a `factor`, only until it is clear whether the two differ by more than that."""
    _, low, high = paired_ratio(above, below)
    if factor and not (low < factor < high or low < 1 / factor < high):
        return False
    return high / low > NARROW**2 * (1 + 1e-9)


def needs_more_bursts(above: Sequence[float], below: Sequence[float]) -> bool:
    """Whether the bursts of one pair of processes still add much to the ratio's uncertainty."""
    ratios = _log_ratios(above, below)
    middle = median(ratios)
    deviation = median(abs(ratio - middle) for ratio in ratios)
    return _STANDARD_ERROR_OF_MEDIAN * deviation / math.sqrt(len(ratios)) > math.log(NARROW) / 3


def _log_ratios(above: Sequence[float], below: Sequence[float]) -> list[float]:
    return [math.log(one / other) for one, other in zip(above, below, strict=False)]
