import queue
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from ase import build
from model_outputs import batch_for, evaluate, output_errors, random_like, relative_error
from tiny_models import tiny_model
from tiny_structures import crystal, molecule

from forcebench.errors import InputError, Unsupported
from forcebench.frozen import forces_from, freeze, layers, table, virials_from
from forcebench.models.layers import frozen as convolutions
from forcebench.verify.tolerances import FLOAT32_FLOOR, FLOAT64

SMALL = {"max_l": 1, "correlation": 2}


def outputs_of(frozen, atoms):
    batch = batch_for(frozen, atoms, skin=0.4)
    (receivers, senders), vectors, count = batch.edges, batch.vectors(), len(atoms)
    energies, gradients = frozen(frozen.species(atoms.numbers), count, receivers, senders, vectors)
    virial = virials_from(gradients, vectors, receivers, senders, count).sum(0, keepdim=True)
    return {
        "energy": energies.sum()[None] + frozen.offset,
        "forces": forces_from(gradients, receivers, senders, count),
        "stress": virial / atoms.get_volume() if atoms.pbc.any() else 0 * virial,
    }


def assert_agrees(frozen, model, atoms):
    errors = output_errors(outputs_of(frozen, atoms), evaluate(model, atoms))
    assert max(errors.values()) < (FLOAT64 if frozen.dtype == torch.float64 else FLOAT32_FLOOR)


def rattled_crystal():
    atoms = crystal() * (2, 2, 1)
    atoms.rattle(0.05, seed=0)
    return atoms


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(layers, "_BLOCK_WORK", 150 // torch.get_num_threads())


@pytest.fixture(scope="module")
def mace():
    model = tiny_model("mace_density", layers=3, residual=(False, True, True), **SMALL)
    return model, freeze(model)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("name", "changes", "dtype"),
    [
        ("mace", SMALL | {"channels": 19}, torch.float32),
        ("schnet", {}, torch.float64),
        ("deepmd", {}, torch.float64),
        slow("schnet_gauss", {}, torch.float32),
        slow("deepmd_two_sided", {}, torch.float32),
        slow("tensornet", {}, torch.float64),
        slow("tensornet_gauss", {"layers": 0}, torch.float64),
        slow("tensornet_so3", {"activation": "tanh"}, torch.float32),
        slow("mace", {}, torch.float64),
        slow("mace_density", {"channels": 20, "layers": 3, "residual": True}, torch.float64),
        slow("mace", {"layers": 1}, torch.float64),
        slow("mace_non_residual", {"layers": 3}, torch.float64),
        slow("mace_density", {}, torch.float32),
    ],
)
def test_blocks_give_what_the_model_gives(name, changes, dtype, small_blocks):
    model = tiny_model(name, **changes)
    for key, value in model.named_buffers():
        if key.endswith(("references", "head.mean", "head.std", "shift", "scale")):
            value += 0.3 * random_like(value)
    frozen = freeze(model.to(dtype))
    for atoms in (rattled_crystal(), molecule()):
        assert_agrees(frozen, model.double(), atoms)


def test_what_no_table_covers_is_computed_exactly(mace, small_blocks, monkeypatch):
    model, frozen = mace
    atoms = rattled_crystal()
    assert_agrees(frozen, model, atoms)
    atoms.positions[0] = atoms.positions[1] + 0.2
    assert_agrees(frozen, model, atoms)
    monkeypatch.setattr(convolutions, "_EXACT_EDGES", 40)
    for limit in ("_MOST_BYTES", "_MOST_PIECES"):
        with monkeypatch.context() as patch:
            patch.setattr(table, limit, 1)
            assert_agrees(freeze(model), model, rattled_crystal())


def test_a_full_table_makes_room_for_other_elements(monkeypatch):
    def functions(distances, kinds):
        return [(distances * 0 + kinds)[:, None, None]]

    monkeypatch.setattr(table, "_MOST_BYTES", 4 * table._USUAL_PIECES * 7 * 4)
    growing = table.GrowingTable(functions, torch.arange(9).view(3, 3), 3.0, 1, torch.float32)
    for kind in (*range(9), 0):
        found = growing.covering([kind // 3], [kind % 3], lanes=1)
        piece = found.firsts[found.slots.flatten()[kind]]
        assert found.powers[0][0, piece, 0, 0] == kind and len(found.firsts) <= 5
    assert growing.covering([0, 1, 2], [0, 1], lanes=1) is None


@pytest.mark.parametrize("slots", [(4, 1, 2), (2, 0, 1)])
def test_a_model_with_room_for_few_neighbours_is_checked_on_few(slots):
    model, water = tiny_model("deepmd", slots=slots, within_slots=True), build.molecule("H2O")
    assert_agrees(freeze(model), model, water)


def test_lone_atoms_have_their_energy(mace):
    atoms = molecule()
    atoms.positions *= 10
    assert_agrees(mace[1], mace[0], atoms)


class Ranks:
    """Threads that each hold all atoms: their own first, and the others as ghosts."""

    def __init__(self, inboxes, rank, order, owned):
        self.inboxes, self.rank, self.order, self.owned = inboxes, rank, order, owned

    def _summed(self, rows):
        for inboxes in self.inboxes:
            inboxes[self.rank].put(rows[self.order.argsort()])
        return sum(inbox.get(timeout=60) for inbox in self.inboxes[self.rank])[self.order]

    def fill(self, rows):
        rows[self.owned :] = 0
        rows[:] = self._summed(rows)

    def collect(self, rows):
        rows[:] = self._summed(rows)


def test_ranks_give_what_one_process_gives_even_if_one_is_empty(mace):
    frozen, atoms = mace[1], rattled_crystal()
    expected, batch = outputs_of(frozen, atoms), batch_for(frozen, atoms)
    species, vectors, owners = frozen.species(atoms.numbers), batch.vectors(), torch.arange(16) % 2
    inboxes = [[queue.Queue() for _ in range(3)] for _ in range(3)]

    def on(rank):
        order, owned = (owners != rank).argsort(stable=True), int((owners == rank).sum())
        mine = (owners[batch.edges[0]] == rank).nonzero()[:, 0].flip(0)
        edges, exchange = order.argsort()[batch.edges[:, mine]], Ranks(inboxes, rank, order, owned)
        energies, gradients = frozen(species[order], owned, *edges, vectors[mine], exchange)
        return energies.sum(), forces_from(gradients, *edges, 16)[order.argsort()]

    with ThreadPoolExecutor(3) as pool:
        energies, forces = zip(*pool.map(on, range(3)), strict=True)
    assert relative_error(sum(energies), expected["energy"][0]) < 1e-12
    assert relative_error(sum(forces), expected["forces"]) < 1e-12


@pytest.mark.parametrize(
    ("owned", "receiver", "sender", "message"),
    [(2, 2, 0, "receivers"), (2, 0, -1, "senders"), (1, 0, 1, "exchange"), (3, 0, 1, "owned")],
)
def test_bad_edges_are_refused(mace, owned, receiver, sender, message):
    ends = torch.tensor([[receiver], [sender]])
    with pytest.raises(InputError, match=message):
        mace[1](torch.tensor([0, 1]), owned, *ends, torch.ones(1, 3))


def test_a_model_with_other_code_is_refused():
    class Doubled(torch.nn.SiLU):
        pass

    hooked, swapped, patched, rebuilt = (tiny_model("mace", **SMALL) for _ in range(4))
    rebuilt.readouts[1] = torch.nn.Linear(3, 1).double()
    hooked.layers[0].register_forward_hook(lambda *_: None)
    swapped.readouts[1].activation = Doubled()
    patched.layers[0].forward = patched.layers[0].forward
    for model in (hooked, swapped, patched, rebuilt, tiny_model("pme")):
        with pytest.raises(Unsupported):
            freeze(model)


def test_layers_that_disagree_with_the_model_are_refused():
    model = tiny_model("mace", **SMALL, channels=19).float()
    model.readouts[1].activation = torch.nn.Tanh()
    with pytest.raises(Unsupported, match="disagree"):
        freeze(model)
