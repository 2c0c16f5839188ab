"""The packages' own models, accelerated: in their environments, and in the matrix."""

from pathlib import Path

import pytest
from peer_environments import require

from forcebench.checkpoints.peer import run_in_peer
from forcebench.cli import main
from forcebench.integrations import PACKAGES, checkpoint_formats
from forcebench.records import read_records

PEERS = {family: package.peer for family, (package, _) in checkpoint_formats().items()}
HERE = Path(__file__).parent
CASES = {name: (package.peer, f"{name}/cases.py") for name, package in PACKAGES.items()}
CASES["torchsim"] = "torchmd", "torchsim_cases.py"
CASES["dpa4"] = "deepmd", "deepmd/dpa4_cases.py"
SIZES = {
    "deepmd": ["fitting=[8,8]"],
    "dpa3": ["channels=8", "edge_channels=4", "angle_channels=2", "layers=3", "fitting=[8,8]"],
}


def test_the_tried_versions_are_those_that_the_peers_pin():
    pins = "".join(path.read_text() for path in (HERE.parents[1] / "peers").glob("*.txt"))
    assert all(f"{package.name}=={package.tried}\n" in pins for package in PACKAGES.values())


@pytest.mark.peers
@pytest.mark.parametrize("package", CASES)
def test_its_models_give_the_same_results(package, tmp_path):
    peer, script = CASES[package]
    require(peer)
    code = f"import runpy, sys; sys.path.append({str(HERE.parent / 'toys')!r}); "
    code += f"runpy.run_path({str(HERE / script)!r}, run_name='__main__')"
    done = run_in_peer(peer, ["-c", code], tmp_path)
    assert done.returncode == 0 and "check_its_calculator" in done.stdout, done.stdout + done.stderr


@pytest.mark.peers
@pytest.mark.parametrize("family", PEERS)
def test_its_cell_passes_the_gate_on_our_kernels(family, tmp_path):
    require(PEERS[family])
    sizes = [f"model.{size}" for size in SIZES.get(family, ["channels=4"])]
    cell = [f"model=upstream_{family}", *sizes, "strategy=custom_op", "task=train"]
    cell += ["system.atoms=24"]
    assert main(["run", *cell, "threads=1", "min_seconds=0.01", f"out={tmp_path}"]) == 0
    assert [record["status"] for record in read_records(tmp_path)] == ["ok"]


@pytest.mark.peers
@pytest.mark.parametrize(("family", "peer"), [("dpa4", "deepmd"), ("esen", "fairchem")])
def test_a_cell_with_so2_convolutions_passes_the_gate(family, peer, tmp_path):
    require(peer)
    cell = [f"model=upstream_{family}", "model.cutoff=3.0", "strategy=auto", "task=train"]
    cell += ["system.atoms=24"]
    assert main(["run", *cell, "threads=1", "min_seconds=0.01", f"out={tmp_path}"]) == 0
    assert [record["status"] for record in read_records(tmp_path)] == ["ok"]
