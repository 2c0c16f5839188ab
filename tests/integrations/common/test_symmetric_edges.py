import pytest
import torch
from ase.build import bulk

from forcebench import Batch
from forcebench.integrations.common.symmetric_edges import is_symmetric


@pytest.fixture(params=[torch.float32, torch.float64])
def listed(request):
    """A cell below the cutoff, so that a pair has several edges and an atom meets its images."""
    atoms = bulk("MgO", "rocksalt", a=4.2).repeat((1, 2, 3))
    batch = Batch.from_atoms(atoms, 5.0, torch.float64)
    return batch.edges, (batch.shifts @ batch.cell[0]).to(request.param), len(atoms)


def test_order_and_rounding_do_not_matter(listed):
    edges, offsets, atoms = listed
    generator = torch.Generator().manual_seed(0)
    order = torch.randperm(len(offsets), generator=generator)
    direction = torch.randn(offsets.shape, generator=generator).to(offsets)
    rounded = offsets.nextafter(offsets * (1 + direction))
    assert is_symmetric(edges[:, order], rounded[order], atoms)
    assert is_symmetric(edges[:, :0], offsets[:0], atoms)


def test_any_missing_doubled_or_shifted_edge_is_found(listed):
    edges, offsets, atoms = listed
    everything = torch.arange(len(offsets))
    for edge in everything[::7]:
        for kept in (everything != edge, torch.cat([everything, edge[None]])):
            assert not is_symmetric(edges[:, kept], offsets[kept], atoms)
        assert not is_symmetric(edges, offsets + 0.01 * (everything == edge)[:, None], atoms)


@pytest.mark.parametrize(
    ("edges", "offsets"),
    [
        ([[0, 1, 2], [1, 2, 0]], [[0, 0, 0]] * 3),
        ([[0, 1], [0, 1]], [[3, 0, 0], [-3, 0, 0]]),
        ([[0, 0, 1, 1], [1, 1, 0, 0]], [[3, 0, 0], [0, 3, 0], [-3, -3, 0], [0, 0, 0]]),
    ],
    ids=["a ring", "images of two atoms", "shifts that add up"],
)
def test_faults_that_cancel_in_a_count_are_found(edges, offsets):
    assert not is_symmetric(torch.tensor(edges), torch.tensor(offsets).float(), 3)
