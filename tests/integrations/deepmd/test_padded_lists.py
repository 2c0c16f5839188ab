import torch
from ase.build import bulk, molecule

from forcebench import Batch
from forcebench.integrations.deepmd.padded_lists import (
    EMPTY,
    extended_positions,
    ghosts,
    nearest_first,
    padded_rows,
)


def test_ghosts_give_every_edge_its_vector():
    batch = Batch.from_atoms([molecule("H2O"), bulk("NaCl", "rocksalt", 5.6)], 5.0, torch.float64)
    topology, senders = ghosts(batch, [1, 8, 11, 17])
    extended = extended_positions(batch, topology)
    torch.testing.assert_close(extended[senders] - extended[batch.edges[0]], batch.vectors())
    assert torch.equal(topology["origin"][senders], batch.edges[1])


def test_rows_keep_their_order_and_are_padded():
    rows = padded_rows(torch.tensor([2, 0, 2]), torch.tensor([7, 5, 6]), atoms=3, width=2)
    assert rows.tolist() == [[5, EMPTY], [EMPTY, EMPTY], [7, 6]]


def test_rows_are_sorted_by_todays_distances_with_the_padding_last():
    extended = torch.tensor([[0.0, 0, 0], [3, 0, 0], [1, 0, 0], [5, 0, 0]])
    rows = torch.tensor([[1, EMPTY, 2], [0, EMPTY, 3]])
    assert nearest_first(rows, extended).tolist() == [[2, 1, EMPTY], [3, 0, EMPTY]]
