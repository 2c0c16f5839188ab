import math

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.neighborlist import neighbor_list as ase_neighbour_list
from tiny_structures import crystal, molecule, other_crystal
from torch import nn

from forcebench import Batch
from forcebench.core.batch import TENSOR_FIELDS
from forcebench.core.frames import Frame
from forcebench.errors import InputError

STRUCTURES = [crystal(), molecule(), Atoms("Ar"), other_crystal()]
FLOATING = ("positions", "cell", "shifts")


@pytest.fixture
def batch():
    return Batch.from_atoms(STRUCTURES, 3.0, dtype=torch.float64)


class CountsEdges(nn.Module):
    calls = 0

    def topology(self, batch):
        self.calls += 1
        return {"counts": batch.edges[0].bincount(), "shifts": batch.shifts}


def test_structures_lie_end_to_end(batch):
    assert batch.cutoff == 3.0
    assert batch.structure.tolist() == [0] * 4 + [1] * 6 + [2] + [3] * 3
    for index, atoms in enumerate(STRUCTURES):
        own = batch.structure == index
        np.testing.assert_array_equal(batch.numbers[own], atoms.numbers)
        np.testing.assert_array_equal(batch.positions[own], atoms.positions)
        np.testing.assert_array_equal(batch.cell[index], atoms.cell.array)
        np.testing.assert_array_equal(batch.pbc[index], atoms.pbc)


def test_edges_and_vectors_are_those_of_ase(batch):
    expected, start = {}, 0
    for atoms in STRUCTURES:
        for i, j, shift, vector in zip(*ase_neighbour_list("ijSD", atoms, 3.0), strict=True):
            expected[i + start, j + start, *shift] = vector
        start += len(atoms)
    keys = [tuple(row) for row in torch.cat([batch.edges.T, batch.shifts.long()], 1).tolist()]
    assert sorted(keys) == sorted(expected)
    np.testing.assert_allclose(batch.vectors(), [expected[key] for key in keys], atol=1e-13)


def test_vectors_are_differentiable_in_positions_and_cell(batch):
    variables = (batch.positions.clone().requires_grad_(), batch.cell.clone().requires_grad_())
    assert torch.autograd.gradcheck(lambda *v: batch.moved(*v).vectors(), variables, fast_mode=True)


@pytest.mark.parametrize("single", [crystal(), Frame.from_atoms(crystal())], ids=["ase", "frame"])
def test_one_structure_needs_no_list(single):
    alone, listed = Batch.from_atoms(single, 3.0), Batch.from_atoms([crystal()], 3.0)
    for field in TENSOR_FIELDS:
        assert torch.equal(getattr(alone, field), getattr(listed, field)), field


def test_no_edges():
    lone = Batch.from_atoms(Atoms("H"), 3.0)
    assert (lone.edges.shape, lone.shifts.shape, lone.vectors().shape) == ((2, 0), (0, 3), (0, 3))


def test_the_batch_does_not_share_memory_with_the_atoms():
    atoms = crystal()
    batch = Batch.from_atoms(atoms, 3.0, dtype=torch.float64)
    for field in TENSOR_FIELDS:
        getattr(batch, field).zero_()
    assert atoms == crystal()


@pytest.mark.parametrize(
    ("make", "dtype"),
    [
        (lambda batch: batch, torch.float64),
        (lambda batch: batch.to(torch.float32), torch.float32),
        (lambda batch: batch.to("cpu"), torch.float64),
        (lambda batch: Batch.from_atoms(STRUCTURES, 3.0), torch.get_default_dtype()),
    ],
    ids=["given", "converted", "device_only", "default"],
)
def test_a_dtype_applies_to_floating_point_fields_only(batch, make, dtype):
    made = make(batch)
    expected = dict.fromkeys(TENSOR_FIELDS, torch.int64) | dict.fromkeys(FLOATING, dtype)
    assert {f: getattr(made, f).dtype for f in TENSOR_FIELDS} == expected | {"pbc": torch.bool}
    assert made.cutoff == 3.0
    torch.testing.assert_close(made.vectors(), batch.vectors().to(dtype))


def test_moved_keeps_the_list_and_leaves_the_original(batch):
    vectors = batch.vectors()
    doubled = batch.moved(2 * batch.positions, 2 * batch.cell)
    assert torch.equal(doubled.vectors(), 2 * vectors)
    assert torch.equal(batch.vectors(), vectors)
    assert batch.moved(batch.positions + 1).cell is batch.cell


def test_indexed_works_out_a_topology_once(batch):
    inner = CountsEdges()
    model = nn.Sequential(nn.Identity(), inner)
    indexed = batch.indexed(model)
    for later in (indexed, indexed.indexed(model), indexed.moved(batch.positions + 1)):
        assert later.topology(inner)["counts"].sum() == len(batch.shifts)
    converted = indexed.to(torch.float32).topology(inner)
    assert (converted["counts"].dtype, converted["shifts"].dtype) == (torch.int64, torch.float32)
    assert inner.calls == 1
    batch.topology(inner)
    assert inner.calls == 2


@pytest.mark.parametrize("field", TENSOR_FIELDS)
def test_assigning_any_field_but_positions_forgets_the_topology(batch, field):
    model = CountsEdges()
    indexed = batch.indexed(model)
    setattr(indexed, field, getattr(indexed, field).clone())
    indexed.topology(model)
    assert model.calls == (1 if field == "positions" else 2)


@pytest.mark.parametrize("atoms", [[], Atoms(), [molecule(), Atoms()]], ids=repr)
def test_empty_input_is_refused(atoms):
    with pytest.raises(InputError, match="at least one"):
        Batch.from_atoms(atoms, 3.0)


@pytest.mark.parametrize("cutoff", [0, -2.0, math.nan, math.inf])
def test_a_bad_cutoff_is_refused(cutoff):
    with pytest.raises(InputError, match="cutoff"):
        Batch.from_atoms(molecule(), cutoff)
