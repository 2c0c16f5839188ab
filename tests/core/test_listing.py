"""A batch that is changed in any way gives what a new batch of its atoms gives."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from ase import Atoms
from model_outputs import assert_same_outputs, batch_for, evaluate, relative_error
from tiny_models import tiny_model
from tiny_structures import crystal, molecule
from torch import nn

from forcebench import Batch, prepare
from forcebench.core import listing
from forcebench.core.batch import TENSOR_FIELDS
from forcebench.errors import InputError, Unsupported


class Overlaps(nn.Module):
    """Reads the edges before the vectors."""

    cutoff = 3.0

    def forward(self, batch):
        owners = batch.structure[batch.edges[0]]
        overlaps = (self.cutoff - batch.vectors().norm(dim=1)).clamp(min=0)
        return overlaps.new_zeros(len(batch.cell)).index_add(0, owners, overlaps**3)


def changed(what):
    atoms = crystal()
    if what == "positions":
        atoms.rattle(0.5, seed=3)
    elif what == "numbers":
        atoms.numbers = np.roll(atoms.numbers, 1)
    else:
        atoms.cell *= {"smaller": 0.8, "larger": 1.4}[what]
    field = what if what in ("positions", "numbers") else "cell"
    return atoms, field, getattr(batch_for(Overlaps, atoms), field)


def in_place(write):
    return lambda batch, field, value: [write(getattr(batch, field), value), batch][1]


WAYS = {
    "copy_": in_place(torch.Tensor.copy_),
    "data": in_place(lambda x, value: x.data.copy_(value)),
    "numpy": in_place(lambda x, value: np.copyto(x.numpy(), value.numpy())),
    "assigned": lambda batch, field, value: setattr(batch, field, value) or batch,
    "replaced": lambda batch, field, value: replace(batch, **{field: value}),
    "converted": lambda *given: WAYS["data"](*given).to("cpu"),
}


@pytest.fixture
def searches(monkeypatch):
    made, search = [], listing.lists_on
    monkeypatch.setattr(listing, "lists_on", lambda *a: made.append(a[1]) or search(*a))
    return made


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("what", ["positions", "numbers", "smaller", "larger"])
@pytest.mark.parametrize("name", ["schnet", "pme"])
def test_a_changed_batch_gives_a_new_ones_results(name, what, way):
    model, (atoms, field, value) = tiny_model(name), changed(what)
    fast = prepare(model, "eager", stress=True)
    fast(batch := batch_for(model, crystal()).indexed(model))
    assert_same_outputs(fast(WAYS[way](batch, field, value)), evaluate(model, atoms))


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize("build", [Overlaps, lambda: tiny_model("schnet")])
def test_the_plain_model_gets_a_whole_list_too(build, indexed):
    model, (atoms, _, positions) = build(), changed("positions")
    batch = batch_for(model, crystal(), skin=0.2)
    batch = batch.indexed(model) if indexed else batch
    expected = evaluate(model, atoms)
    assert relative_error(model(batch.moved(positions)), expected["energy"]) < 1e-12
    gradient = torch.func.grad(lambda x: model(batch.moved(x)).sum())(positions)
    assert relative_error(-gradient, expected["forces"]) < 1e-12
    stale = model(batch.on_fixed_list().moved(positions))
    assert relative_error(stale, expected["energy"]) > 1e-6


def test_another_periodicity_or_list_is_followed():
    model, opened = tiny_model("schnet"), crystal()
    fast, opened.pbc = prepare(model, "eager", stress=True), False
    batch = batch_for(model, crystal()).indexed(model)
    batch.pbc.numpy()[:] = False
    assert_same_outputs(fast(batch), evaluate(model, opened))
    batch = batch_for(model, crystal()).indexed(model)
    batch.shifts.data.mul_(2)
    own = replace(batch.on_fixed_list())  # which has no topology
    assert_same_outputs(fast(batch), fast(own))


@pytest.mark.parametrize("seed", range(20))
def test_a_list_that_is_kept_lacks_no_pair(seed):
    rng, atoms = np.random.default_rng(seed), crystal().repeat(2)
    atoms.pbc = rng.random(3) < 0.7
    kept = Batch.from_atoms(atoms, 3.5, torch.float64)._listing
    atoms.set_cell(atoms.cell @ (np.eye(3) + rng.normal(0, 0.03, (3, 3))), scale_atoms=seed % 2)
    atoms.positions += rng.normal(0, 0.05, (len(atoms), 3)) + rng.normal(size=3)
    now = Batch.from_atoms(atoms, 3.5, torch.float64)._listing.geometry
    reach = kept.reach_at(now)
    new = Batch.from_atoms(atoms, reach, torch.float64)
    old, needed = ({*map(tuple, torch.cat([x.edges.T, x.shifts], 1).tolist())} for x in (kept, new))
    assert needed and needed <= old


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_skin_spares_searches_and_topologies(dtype, searches):
    model = tiny_model("schnet").to(dtype)
    fast, batch = prepare(model, "eager"), batch_for(model, [crystal(), molecule()], skin=0.5)
    batch = pickle.loads(pickle.dumps(batch)).indexed(model).to(dtype)
    topology = batch.topology(model)
    for _ in range(4):
        batch.positions[0, 0] += 0.06
        fast(batch)
    assert not searches and batch.topology(model) is topology
    for _ in range(3):
        batch.positions[0, 0] += 0.06
        fast(batch)
    assert searches == [3.5]


def test_a_gpu_is_read_in_one_transfer():
    batch = batch_for(Overlaps, crystal())
    fields = [getattr(batch, name) for name in listing.Geometry._fields]
    for other, is_equal in ((batch.edges.clone(), True), (batch.edges.flip(0), False)):
        arrays, found = listing._in_one_transfer(fields, [(batch.edges, other)])
        assert found == is_equal and all(map(np.array_equal, arrays, fields))


def test_what_cannot_be_listed_is_refused():
    fast, batch = prepare(Overlaps(), "eager"), batch_for(Overlaps, crystal())
    with pytest.raises(InputError, match="NaN"):
        fast(batch.moved(batch.positions * torch.nan))
    with pytest.raises(InputError, match="must have shape"):
        fast(batch.moved(batch.positions[1:]))
    with pytest.raises(Unsupported, match="vmap"):
        torch.vmap(lambda x: Overlaps()(batch.moved(x)))(torch.stack([batch.positions] * 2))


@pytest.mark.parametrize("pbc", [True, (True, False, True)])
def test_float32_keeps_its_digits_on_unwrapped_atoms(pbc):
    model, atoms = tiny_model("schnet"), crystal()
    atoms.pbc = pbc
    expected = evaluate(model, atoms)["forces"]
    cells = np.random.default_rng(0).integers(-1000, 1000, (len(atoms), 3)) * atoms.pbc
    atoms.positions += cells @ atoms.cell
    found = prepare(model.float(), "eager")(Batch.from_atoms(atoms, 3.0, torch.float32))
    assert relative_error(found["forces"], expected) < 2e-5


def stating(**info):
    return Atoms(molecule(), info=info)


def test_each_structure_has_the_charge_and_spin_that_it_states():
    model, states = tiny_model("dpa3_sequential"), [(1, 2), (-1, 2), (0, 3), (2, 1)]
    stated = [stating(charge=1), stating(), stating(charge=0, spin=3.0)]
    stated.append(stating(charge_spin=np.array([2, 1]), charge=2))
    alone = [tiny_model("dpa3_sequential", charge_spin=pair) for pair in states]
    expected = torch.cat([evaluate(each, molecule())["energy"] for each in alone])
    assert len(expected.unique()) == 4
    assert relative_error(evaluate(model, stated)["energy"], expected) < 1e-12


@pytest.mark.parametrize(
    "info", [{"charge": 0.5}, {"spin": "up"}, {"charge": 1, "charge_spin": [0, 1]}], ids=str
)
def test_only_a_model_that_reads_them_refuses_bad_ones(info):
    with pytest.raises(InputError, match=r"charge|spin"):
        evaluate(tiny_model("dpa3_sequential"), stating(**info))
    assert_same_outputs(evaluate(Overlaps(), stating(**info)), evaluate(Overlaps(), molecule()))


def test_a_stored_topology_follows_its_modules_settings():
    model = tiny_model("pme")
    batch = batch_for(model, crystal()).indexed(model)
    coarse = model(batch)
    model.mesh_spacing /= 2
    assert model(batch) == model(batch_for(model, crystal())) != coarse


class Counting(nn.Module):
    cutoff = 3.0

    def topology(self, batch):
        return {"count": torch.tensor(int(self.count))}

    def forward(self, batch):
        return batch.topology(self)["count"]


@pytest.mark.parametrize("kind", [bool, np.bool_, np.float64, np.int64])
def test_a_stored_topology_follows_flags_and_numpys_numbers(kind):
    model = Counting()
    model.count = kind(0)
    batch = batch_for(model, crystal()).indexed(model)
    stored = batch.topology(model)
    assert batch.topology(model.eval()) is stored
    model.count = kind(1)
    assert model(batch) == 1


@pytest.mark.parametrize("field", ["numbers", "edges"])
def test_a_stored_topology_follows_a_batch_on_the_users_own_list(field):
    model = tiny_model("schnet")
    searched = batch_for(model, molecule())
    tensors = {name: getattr(searched, name).clone() for name in TENSOR_FIELDS}
    before = model(batch := Batch(**tensors).indexed(model))
    last = len(batch.numbers) - 1
    tensors[field].data.copy_(batch.numbers.flip(0) if field == "numbers" else last - batch.edges)
    assert model(batch) == model(Batch(**tensors)) != before
    assert batch.moved(batch.positions * 9).edges is tensors["edges"]
