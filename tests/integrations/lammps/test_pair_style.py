"""The pair style on imitations of LAMMPS and of MPI, with a thread for each rank."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from ase import Atoms

from forcebench import Batch, prepare
from forcebench.checkpoints import for_lammps
from forcebench.checkpoints.loading import Loaded
from forcebench.checkpoints.mapping import to_model
from forcebench.cli import main
from forcebench.cli.arguments import make_parser
from forcebench.errors import InputError
from forcebench.integrations.common.plain import PlainCheckpoint
from forcebench.integrations.lammps.ghosts import MpiExchange
from forcebench.integrations.lammps.pair_style import PairStyle

STORED = Path(__file__).parents[2] / "checkpoints/fixtures/mace_off23.npz"


class Rank:
    """What we use of an mpi4py communicator."""

    def __init__(self, rank, pipes):
        self.rank, self.size, self._pipes, self.peers = rank, len(pipes), pipes, set()

    def _each(self, parts):
        for pipe, part in zip(self._pipes[self.rank], parts, strict=True):
            pipe.put(part)
        return [row[self.rank].get(timeout=20) for row in self._pipes]

    def allreduce(self, value):
        return sum(self._each([value] * self.size))

    def Alltoall(self, out, into):
        into[:] = self._each(out)

    def Alltoallv(self, out, into):
        into[0][:] = np.concatenate(self._each(np.split(out[0], out[1].cumsum()[:-1])))

    def Isend(self, out, rank):
        self.peers.add(rank)
        self._pipes[self.rank][rank].put(out.copy())
        return SimpleNamespace(Wait=lambda: None)

    def Irecv(self, into, rank):
        pipe = self._pipes[rank][self.rank]
        return SimpleNamespace(Wait=lambda: np.copyto(into, pipe.get(timeout=20)))


def on_ranks(size, work):
    pipes = [[SimpleQueue() for _ in range(size)] for _ in range(size)]
    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(work, (Rank(rank, pipes) for rank in range(size))))


@pytest.mark.parametrize("size", [1, 2, 5])
def test_ghosts_get_their_owners_rows_and_give_their_adjoints_back(size):
    rng = np.random.default_rng(size)
    tags = 7 * rng.permutation(30) + 1
    owners = rng.integers(0, max(size - 1, 1), 30)  # the last of several ranks owns nothing
    ghosts = [rng.choice(tags[abs(owners - rank) <= 1], 25) for rank in range(size)]

    def work(comm):
        owned = len(own := tags[owners == comm.rank])
        exchange = MpiExchange(comm, seen := np.concatenate([own, ghosts[comm.rank]]), owned)
        rows = torch.zeros(len(exchange.atom_of_row), 2, dtype=torch.float64)
        assert len(rows) == len(set(seen)) and exchange.serves(seen.copy(), owned)
        assert not exchange.serves(seen[::-1], owned) and not exchange.serves(seen, owned + 1)
        rows[:owned] = torch.tensor(own)[:, None]
        exchange.fill(rows)
        assert (rows[exchange.row_of_atom].numpy() == seen[:, None]).all()
        uses = torch.tensor(np.bincount(exchange.row_of_atom), dtype=torch.float64)[:, None]
        exchange.collect(uses)
        assert comm.peers <= {comm.rank - 1, comm.rank + 1}
        return dict(zip(own, uses[:owned, 0].tolist(), strict=True))

    found = {tag: count for each in on_ranks(size, work) for tag, count in each.items()}
    assert found == {tag: 1 + np.count_nonzero(np.array(ghosts) == tag) for tag in tags}


@pytest.mark.parametrize(("tags", "owned"), [([0, 0], 1), ([3, 3], 2), ([1, 2], 1)])
def test_atoms_without_ids_of_their_own_are_refused(tags, owned):
    with pytest.raises(InputError, match="ID"):
        on_ranks(1, lambda comm: MpiExchange(comm, np.array(tags), owned))


class Data:
    """ML-IAP's view of one rank that has a whole crystal, with a ghost for each edge's sender."""

    def __init__(self, atoms, model):
        batch = Batch.from_atoms(atoms, model.cutoff, torch.float64)
        self.pair_i, senders = batch.edges.int().numpy()
        self.nlocal = self.nlistatoms = self.natomneigh = len(atoms)
        self.npairs, self.rij, self.iatoms = len(senders), batch.vectors().numpy(), np.arange(3)
        self.owner = np.concatenate([self.iatoms, senders])
        self.ntotal, self.pair_j = len(self.owner), len(atoms) + np.arange(self.npairs)
        self.elems = np.searchsorted(model.elements, atoms.numbers)[self.owner]
        self.forces, self.eatoms = np.zeros((3, 3)), np.zeros(3)

    def update_pair_forces(self, gradients):
        np.add.at(self.forces, self.pair_i, gradients)
        np.add.at(self.forces, self.owner[self.pair_j], -gradients)


class KokkosData(Data):
    def forward_exchange(self, rows, into, width):
        into[:] = rows[self.owner]

    def reverse_exchange(self, rows, into, width):
        into.zero_().index_add_(0, torch.tensor(self.owner), rows)


@pytest.fixture(scope="module")
def style():
    return PairStyle(to_model(PlainCheckpoint.load(STORED), dtype=torch.float64))


def computed(style, kind=Data, changes=(), **settings):
    positions = [[0, 0, 0], [1.1, 0.3, 0.2], [0.4, 1.5, 1.9]]
    atoms = Atoms(np.resize(style.model.elements, 3), positions, cell=[4, 5, 6], pbc=True)
    vars(data := kind(atoms, style.model)).update(changes)
    arrays = {"id": data.owner + 1, "nspecial": np.ones((3, 3))}
    style.lammps = SimpleNamespace(
        extract_global=({"units": "metal", "nbonds": 0} | settings).get,
        numpy=SimpleNamespace(extract_atom=lambda name, **_: arrays[name]),
    )
    style.comm = Rank(0, [[SimpleQueue()]])
    style.compute_forces(data)
    return atoms, data


@pytest.mark.parametrize(
    ("kind", "units", "electron_volt"), [(Data, "metal", 1), (KokkosData, "real", 23.0605478)]
)
def test_either_exchange_gives_the_models_results(style, kind, units, electron_volt):
    atoms, data = computed(style, kind, units=units)
    with torch.no_grad():
        batch = Batch.from_atoms(atoms, style.model.cutoff, torch.float64)
        expected = prepare(style.model, "eager")(batch)
    assert data.energy == pytest.approx(electron_volt * expected["energy"].item(), rel=1e-7)
    assert data.eatoms.sum() == pytest.approx(data.energy)
    assert data.forces == pytest.approx(electron_volt * expected["forces"].numpy(), rel=1e-7)


def test_the_plan_is_kept_while_the_atoms_keep_their_places(style):
    computed(style)
    plan = style.exchange
    computed(style)
    assert style.exchange is plan


def test_a_setting_that_would_give_wrong_results_is_refused(style):
    hidden = {"nbonds": 2, "special_lj": [1, 0, 0, 0], "special_coul": [1, 0, 0, 0]}
    for options, message in [
        ({"units": "lj"}, "not `units lj`"),
        ({"changes": {"natomneigh": 9}}, "with 0"),
        (hidden, "special_bonds"),
    ]:
        with pytest.raises(InputError, match=message):
            computed(style, **options)
    computed(style, **hidden | {"special_lj": [1, 1, 1, 1]})


def test_the_file_opens_as_a_pair_style_with_only_our_function_allowed(
    style, tmp_path, monkeypatch, capsys
):
    stored = Loaded(style.model, PlainCheckpoint.load(STORED))
    monkeypatch.setattr(for_lammps, "loaded", lambda *_: stored)
    assert main(["prepare-lammps", "mine.model", str(tmp_path / "out.pt")]) == 0
    with torch.serialization.safe_globals([for_lammps.pair_style]):
        opened = torch.load(tmp_path / "out.pt", weights_only=True)
    assert " ".join(opened.element_types) in capsys.readouterr().out
    assert opened.rcutfac == style.model.cutoff / 2
    assert torch.equal(opened.model.embedding, style.model.embedding)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.model out.txt", "must end in .pt"),
        ("a.pt a.pt", "is the checkpoint"),
        ("a.model none/out.pt", "no folder"),
        ("a.model out.pt", "no checkpoint file"),
    ],
)
def test_bad_arguments_get_one_line(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["prepare-lammps", *arguments.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not list(tmp_path.iterdir())


def test_every_flag_is_left_to_lammps():
    flags = ["-in", "in.lammps", "-var", "x", "-1", "-h", "-sf", "omp"]
    assert make_parser().parse_args(["lmp", *flags]).arguments == flags
