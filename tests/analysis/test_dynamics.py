import pytest

from forcebench.analysis.dynamics import listings
from forcebench.analysis.tables import cell_table


@pytest.fixture
def cell(record):
    def cell(strategy, seconds, atoms, ranks=None, fields=(), **metrics):
        metrics |= {"ns_per_day": 0.0864 / seconds, "force_error": 1e-6}
        made = record(strategy, seconds, task="simulation", atoms=atoms, metrics=metrics)
        made["config"]["strategy"] |= {"ranks": ranks} if ranks else {}
        return made | dict(fields)

    return cell


def column(listing, name):
    return [row[0] for row in listing.only(name).rows]


def test_ours_is_paired_with_a_peer_that_passed_on_the_same_work(cell):
    records = [
        cell("auto", 0.1, 1000, resident_bytes=400e6),
        cell("symmetrix", 0.3, 1000, resident_bytes=100e6),
        cell("auto", 1.0, 11000, resident_bytes=500e6),
        cell("symmetrix", 2.0, 11000, resident_bytes=500e6),
        cell("auto", 2.0, 22000),
        cell("symmetrix", 9.0, 22000, fields={"status": "wrong"}),
    ]
    found = listings(cell_table(records))
    assert column(found["dynamics"], "speed-up") == ["3.00×", "2.00×"]
    assert column(found["dynamics_memory"], "ours (kB)") == ["10.0"]
    assert column(found["dynamics_memory"], "ours over peer") == ["0.25×"]
    assert column(found["dynamics_alone"], "atoms") == ["22,000"]
    assert not found["dynamics_ranks"].rows and not found["dynamics_nodes"].rows


def test_the_model_of_many_nodes_follows_from_the_measured_exchange(cell):
    sizes = {"volume": 16000, "halo": 5.0, "exchanges": 2}
    records = [
        cell("lammps", 1.8, 2000, 1, ghosts=0, exchange_bytes=0, exchange_seconds=0, **sizes),
        cell("lammps", 1, 2000, 2, ghosts=475, exchange_bytes=1e6, exchange_seconds=0.01, **sizes),
    ]
    found = listings(cell_table(records))
    assert column(found["dynamics_ranks"], "over one rank") == ["1.00×", "1.80×"]
    # A cube of 20 Å has 2,375 ghosts: five times 10 ms of copying and 5.12 ms of network.
    nodes = found["dynamics_nodes"]
    assert nodes.rows[0][:5] == ["4,096,000", "1,000", "2,375", "75.7", "1,066"]
    assert "A model, not a measurement" in nodes.title
