import pytest

from forcebench.analysis.scaling import one_size_per_sweep, scaling_table
from forcebench.analysis.tables import cell_table


def test_the_exponent_of_a_power_law(record):
    records = [record("eager", 1e-3 * n**1.5, atoms=n) for n in (24, 192, 1536, 24000)]
    [fit] = scaling_table(cell_table(records)).itertuples()
    assert (fit.axis, fit.smallest, fit.largest) == ("atoms", 24, 24000)
    assert fit.exponent == pytest.approx(1.5)


def test_flatness_and_the_large_exponent_leave_out_small_systems(record):
    bytes_per_atom = {24: 900, 1536: 100, 5184: 120, 15360: 150, 24000: 900}
    records = [
        record("eager", max(n, 1000) * 1e-3, atoms=n, peak_bytes=n * size)
        for n, size in bytes_per_atom.items()
    ]
    [fit] = scaling_table(cell_table(records)).itertuples()
    assert (fit.flat_from, fit.flat_to) == (1536, 15360)
    assert (fit.time_flatness, fit.memory_flatness) == pytest.approx((1, 1.5))
    assert fit.exponent_large == pytest.approx(1)
    assert fit.exponent < 0.6


def test_a_failed_size_is_listed_and_not_fitted(record):
    records = [record("eager", n, atoms=n) for n in (24, 192, 648)]
    records.append(record("eager", 1, atoms=24000, status="out_of_memory"))
    [fit] = scaling_table(cell_table(records)).itertuples()
    assert (fit.exponent, fit.failed) == (pytest.approx(1), [(24000, "out_of_memory")])


def test_batch_size_is_a_sweep_of_its_own(record):
    records = [record("eager", n, atoms=n) for n in (24, 192, 648)]
    records += [record("eager", n**0.5, atoms=24 * n, structures=n) for n in (4, 16)]
    fits = scaling_table(cell_table(records)).set_index("axis")
    assert fits.loc["atoms", "exponent"] == pytest.approx(1)
    assert list(fits.loc["structures", ["smallest", "largest"]]) == [1, 16]


def test_sizes_from_different_machines_make_no_sweep(record):
    records = [record(atoms=24), record(atoms=192)]
    records.append(record(atoms=648, environment={"machine": "laptop"}))
    assert scaling_table(cell_table(records)).empty


def test_a_sweep_is_shown_by_its_largest_size_where_most_passed(record):
    records = [record("compile", atoms=n) for n in (24, 192, 648)]
    records += [record(atoms=24), record(atoms=192), record(atoms=648, status="out_of_memory")]
    kept = one_size_per_sweep(cell_table([*records, record(system="crystal", atoms=96)]))
    assert list(kept["workload"]) == ["crystal, 96 atoms", *["water, 192 atoms"] * 2]
