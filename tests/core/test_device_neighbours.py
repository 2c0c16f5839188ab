"""The device's list against the host's. Without a GPU, vesin gets CPU tensors by the same calls."""

from unittest.mock import Mock

import pytest
import torch
from tiny_structures import crystal, molecule

from forcebench import Batch
from forcebench.core import device_neighbours
from forcebench.core.batch import TENSOR_FIELDS


def structures():
    large = crystal() * (3, 4, 4)
    large.rattle(0.05)
    large.positions[::7] += large.cell[0] - 2 * large.cell[2]
    return [molecule(), large, crystal() * (1, 6, 6), large[:150]]


def assert_same_batch(found, expected):
    for name in TENSOR_FIELDS:
        assert torch.equal(getattr(found, name).cpu(), getattr(expected, name)), name


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_large_cells_are_listed_there_and_equal_the_hosts(device, monkeypatch, caplog):
    expected, searched = (
        Batch.from_atoms(structures(), 3.0),
        Mock(wraps=device_neighbours._searched),
    )
    monkeypatch.setattr(device_neighbours, "_DEVICES", (device,))
    monkeypatch.setattr(device_neighbours, "_searched", searched)
    assert_same_batch(Batch.from_atoms(structures(), 3.0, device=device), expected)
    assert (searched.call_count, caplog.text) == (2, "")


def test_the_host_takes_over_where_vesin_fails_on_the_device(monkeypatch, caplog):
    import vesin

    expected, compute = Batch.from_atoms(structures(), 3.0), vesin.NeighborList.compute

    def only_arrays(search, points, *others, **options):
        if torch.is_tensor(points):
            raise RuntimeError("no NVRTC")
        return compute(search, points, *others, **options)

    monkeypatch.setattr(device_neighbours, "_DEVICES", ("cpu",))
    monkeypatch.setattr(vesin.NeighborList, "compute", only_arrays)
    assert_same_batch(Batch.from_atoms(structures(), 3.0), expected)
    assert caplog.text.count("no NVRTC") == 1
