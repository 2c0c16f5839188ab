"""The adapters' shared parts, and (marked `peers`) the adapters around the real packages."""

import json
from pathlib import Path

import pytest
import torch
from ase.build import molecule
from peer_environments import require
from torch import nn

from forcebench import Batch
from forcebench._torch.modules import unregister_aliases
from forcebench.checkpoints.peer import run_in_peer
from forcebench.cli import main
from forcebench.errors import InputError
from forcebench.integrations.common.benchmark import element_indices
from forcebench.records import read_records
from forcebench.systems.water import water


def test_element_indices_follow_the_models_order():
    batch = Batch.from_atoms(molecule("H2O"), 3.0)
    assert element_indices(batch, [1, 6, 8]).tolist() == [2, 0, 0]
    with pytest.raises(InputError, match=r"not \[8\]"):
        element_indices(batch, [1, 6])


def test_a_submodule_with_two_names_keeps_its_weights_through_a_functional_call():
    model = nn.Module()
    model.first = model.second = nn.Linear(1, 1, bias=False)
    model.forward = lambda x: model.first(x) + model.second(x)
    weight = model.first.weight
    unregister_aliases(model)
    state = {"first.weight": torch.full((1, 1), 3.0)}
    assert torch.func.functional_call(model, state, torch.ones(1)) == 6
    assert model.second.weight is weight


@pytest.mark.peers
@pytest.mark.parametrize("peer", ["torchmd", "deepmd", "mace"])
def test_an_adapter_equals_its_package_on_the_packages_own_neighbours(peer, tmp_path):
    require(peer)
    done = run_in_peer(peer, [str(Path(__file__).with_name("own_search.py")), peer], tmp_path)
    assert done.returncode == 0, done.stderr
    errors = json.loads(done.stdout.splitlines()[-1])
    assert errors and all(error < 1e-9 for error in errors.values()), errors


@pytest.mark.peers
def test_a_compressed_deepmd_passes_the_gate_in_float64(tmp_path):
    require("deepmd")
    cell = ["model=upstream_deepmd", "strategy=makers_compress", "dtype=float64", "system.atoms=24"]
    assert main(["run", *cell, "threads=1", "min_seconds=0.01", f"out={tmp_path}"]) == 0


@pytest.mark.peers
def test_tensornets_sorting_of_edges_is_recorded_as_overhead(tmp_path):
    require("torchmd")
    cell = ["model=upstream_tensornet", "model.channels=8", "model.layers=1", "system.atoms=24"]
    assert main(["run", *cell, "threads=1", "min_seconds=0.01", f"out={tmp_path}"]) == 0
    (record,) = read_records(tmp_path)
    assert len(record["overhead_seconds"]) >= 5


@pytest.mark.peers
def test_our_pme_is_no_less_accurate_than_the_package_that_it_is_timed_against(tmp_path):
    require("torchmd")
    water(3000).save(tmp_path / "water.npz")
    script = Path(__file__).with_name("pme_errors.py")
    done = run_in_peer("torchmd", [str(script), str(tmp_path / "water.npz")], tmp_path)
    assert done.returncode == 0, done.stderr
    errors = json.loads(done.stdout.splitlines()[-1])
    print(errors)
    assert errors["ours"] <= errors["upstream"] < 1e-2
