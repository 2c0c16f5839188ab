"""The ratio and its interval on made-up times, whose true ratio is known."""

import math

import numpy as np
import pytest

from forcebench.runner.pairing import (
    bursts_of,
    needs_more_bursts,
    needs_more_processes,
    paired_ratio,
)

TRIALS = 300


def pair_of_processes(rng, ratio, process_noise):
    """On a machine that drifts by tens of per cent, and stalls one burst in twenty."""
    machine = np.exp(np.cumsum(rng.normal(0, 0.06, (36, 2)).ravel() / 4) + rng.normal(0, 0.2))
    times = machine.reshape(36, 2)
    times[1::2] = times[1::2, ::-1].copy()
    times *= np.exp(rng.normal(0, 0.015, times.shape) + rng.normal(0, process_noise, 2))
    times *= np.where(rng.random(times.shape) < 0.05, 2.0, 1.0)
    above, below = (ratio * times[:, 0]).tolist(), times[:, 1].tolist()
    turns = next((n for n in range(12, 36) if not needs_more_bursts(above[:n], below[:n])), 36)
    return above[:turns], below[:turns]


def interval(rng, ratio, process_noise, most=8):
    """With the runner's own rules for stopping, which a fixed count would not put to the test."""
    above, below = {}, {}
    while len(above) < 3 or (len(above) < most and needs_more_processes(above, below)):
        group = str(len(above))
        above[group], below[group] = pair_of_processes(rng, ratio, process_noise)
    return paired_ratio(above, below)[1:]


@pytest.mark.parametrize("process_noise", [0.005, 0.02, 0.08])
def test_the_interval_covers_an_unchanged_time(process_noise):
    rng = np.random.default_rng(0)
    intervals = [interval(rng, 1.0, process_noise) for _ in range(TRIALS)]
    # 95 %, less two standard errors of so many trials.
    assert np.mean([low <= 1 <= high for low, high in intervals]) > 0.925


def test_a_clear_verdict_needs_no_narrow_interval():
    below = {group: [1.0] for group in "abc"}
    for ratio, is_open in ((1.0, False), (1.1, True), (2.0, False)):
        above = {"a": [ratio * 0.98], "b": [ratio], "c": [ratio * 1.02]}
        assert needs_more_processes(above, below)
        assert needs_more_processes(above, below, factor=1.1) == is_open


def test_five_per_cent_is_seen():
    rng = np.random.default_rng(1)
    assert np.mean([interval(rng, 1.05, 0.015)[0] > 1 for _ in range(TRIALS)]) > 0.95


def test_processes_that_differ_widen_the_interval_however_steady_their_bursts():
    above = {group: [seconds] * 1000 for group, seconds in zip("abc", (0.9, 1.0, 1.1), strict=True)}
    _, low, high = paired_ratio(above, {group: [1.0] * 1000 for group in "abc"})
    assert low < 0.9 and high > 1.1


def test_only_processes_that_took_turns_are_paired():
    ratio, low, _ = paired_ratio(
        {"a": [2, 4], "b": [6], "c": [9]}, {"a": [1, 2], "b": [3], "d": [1]}
    )
    assert ratio == pytest.approx(2) and math.isnan(low)


def test_bursts_are_cut_from_the_samples_of_processes_that_passed():
    record = {"status": "ok", "seconds": [3, 5, 2, 9], "bursts": [2, 1], "overhead_seconds": [1]}
    records = [
        record | {"burst_group": "a"},
        record | {"burst_group": "b", "status": "wrong"},
        record,
    ]
    assert (bursts_of(records), bursts_of(records, net=True)) == ({"a": [4, 2]}, {"a": [3, 1]})
