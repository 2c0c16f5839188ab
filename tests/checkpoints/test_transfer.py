"""Import and write-back. The tests marked `peers` run the upstream packages themselves."""

import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
import torch
from ase.build import molecule
from peer_environments import require

from forcebench import Batch, load, prepare
from forcebench.checkpoints import export_checkpoint, import_checkpoint, transfer
from forcebench.checkpoints.comparison import against_upstream
from forcebench.checkpoints.mapping import to_model, weight_map
from forcebench.checkpoints.peer import run_extractor, run_in_peer
from forcebench.cli import main
from forcebench.core.frames import Frame
from forcebench.errors import InputError
from forcebench.integrations import checkpoint_formats
from forcebench.integrations.common.plain import PlainCheckpoint
from forcebench.records import read_records

PEERS = {family: package.peer for family, (package, _) in checkpoint_formats().items()}
HERE = Path(__file__).parent
FILES = ["tensornet.ckpt", "schnet.ckpt", "deepmd.pt", "deepmd.pth", "mace.model"]
FILES += ["dpa3.pt", "dpa3.pth"]
PICKLED = {".pth", ".model"}


def test_a_model_that_differs_from_upstream_is_not_imported(stored, monkeypatch):
    answer = stored("schnet_small")
    monkeypatch.setattr(transfer, "run_extractor", lambda *arguments: answer)
    import_checkpoint("mine.ckpt", "schnet", answer.frames)
    answer.results["forces"] *= 1 + 1e-8
    with pytest.raises(InputError, match=r"differs from upstream.*forces 1\.0e-08"):
        import_checkpoint("mine.ckpt", "schnet", answer.frames)


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.ckpt", "is the original"), ("b.pt", "must end in '.ckpt'"), ("c/b.ckpt", "no folder")],
)
def test_a_bad_place_to_write_is_refused(stored, tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        export_checkpoint(to_model(stored("schnet_small")), tmp_path / "a.ckpt", tmp_path / name)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A file by name, as upstream's training command saved it."""

    @cache
    def train(family):
        require(PEERS[family])
        folder = tmp_path_factory.mktemp(family)
        done = run_in_peer(PEERS[family], [str(HERE / "train_upstream.py"), family], folder)
        assert done.returncode == 0, done.stdout + done.stderr
        return folder

    return lambda name: train(Path(name).stem) / name


@pytest.mark.peers
@pytest.mark.parametrize("peer", sorted(set(PEERS.values())))
def test_fresh_fixtures_equal_upstream(peer, tmp_path):
    require(peer)
    command = [sys.executable, HERE / "make_fixtures.py", tmp_path, "--only", peer]
    subprocess.run([*command, "--checkpoints", tmp_path], check=True)
    made = sorted(tmp_path.glob("*_*.npz"))
    assert len(made) > 1
    for path in made:
        errors = against_upstream(PlainCheckpoint.load(path)).errors
        assert len(errors) == 4 and all(error < 1e-9 for error in errors.values()), (path, errors)

    (refused,) = tmp_path.glob("refused_*")
    option = {"torchmd": "aggr", "deepmd": "exclude_types", "mace": "radial_type"}[peer]
    with pytest.raises(InputError, match=f"{option}.*not implemented"):
        import_checkpoint(refused, refused.stem.split("_")[1], molecule("H2O"), trust=True)


@pytest.mark.peers
@pytest.mark.parametrize("name", [name for name in FILES if not name.endswith(".pth")])
def test_upstreams_own_checkpoint_passes_the_gate(trained, name, tmp_path, capsys):
    path = trained(name)
    cell = [f"model={path.stem}", f"model.checkpoint={path}", "task=train", "system.atoms=24"]
    cell += [f"model.trust_checkpoint={path.suffix in PICKLED}"]
    assert main(["run", *cell, "threads=1", "min_seconds=0.01", f"out={tmp_path}"]) == 0
    assert f"{name} equals upstream" in capsys.readouterr().err
    assert [record["status"] for record in read_records(tmp_path)] == ["ok"]


@pytest.mark.peers
@pytest.mark.parametrize("name", FILES)
def test_upstream_computes_our_trained_model_from_the_written_file(
    trained, name, tmp_path, float64
):
    path, water = trained(name), molecule("H2O")
    trust = path.suffix in PICKLED
    model = import_checkpoint(path, path.stem, water, trust=trust, elements=[1, 8])
    fast, batch = prepare(model, "eager"), Batch.from_atoms(water, model.cutoff)
    before = fast(batch)["forces"]
    before.square().sum().backward()
    torch.optim.Adam(model.parameters(), lr=0.01).step()
    for parameter in model.parameters():
        parameter.data.copy_(parameter.float())  # torchmd-net's file holds float32
    export_checkpoint(model, path, tmp_path / name, trust=trust)

    request = PlainCheckpoint(path.stem, frames=[Frame.from_atoms(water)])
    theirs = run_extractor(request, tmp_path / name, trust).results
    ours = fast(batch)
    assert not torch.allclose(ours["forces"], before, rtol=1e-2)
    for quantity in ("energy", "forces"):
        assert ours[quantity].detach().numpy() == pytest.approx(theirs[quantity], rel=1e-9)


@pytest.mark.peers
@pytest.mark.parametrize("name", FILES)
def test_load_needs_neither_family_nor_frames(trained, name, capsys):
    path = trained(name)
    model = load(path, trust=path.suffix in PICKLED)
    assert type(model) is weight_map(path.stem).MODELS[path.stem]
    assert next(model.parameters()).dtype == (torch.float32 if "ckpt" in name else torch.float64)
    assert f"{name} equals upstream" in capsys.readouterr().err


class LeavesAMark:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.peers
def test_nothing_is_unpickled_without_trust(tmp_path):
    """In mace-torch's environment, since importing it switches torch's own guard off."""
    require("mace")
    torch.save(LeavesAMark(tmp_path / "mark"), tmp_path / "mine.model")
    with pytest.raises(InputError, match=r"model\.trust_checkpoint=true"):
        import_checkpoint(tmp_path / "mine.model", "mace", molecule("H2O"))
    assert not (tmp_path / "mark").exists()
    with pytest.raises(InputError, match="holds no MACE architecture"):
        import_checkpoint(tmp_path / "mine.model", "mace", molecule("H2O"), trust=True)
    assert (tmp_path / "mark").exists()
