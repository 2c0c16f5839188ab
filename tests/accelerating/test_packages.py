"""The packages' own models, accelerated: in their environments, and in the matrix."""

from pathlib import Path

import pytest
from peer_environments import require

from forcebench.accelerating.packages import PACKAGES
from forcebench.cli import main
from forcebench.core.installation import peer_python
from forcebench.models.checkpoints.formats import PEERS
from forcebench.models.checkpoints.peer import run_in_peer
from forcebench.records import read_records

HERE = Path(__file__).parent
GUESTS = {"torchsim": "torchmd", "torchpme": "torchmd", "sevennet": "pretrained"}  # environments
SIZES = {
    "deepmd": ["fitting=[8,8]"],
    "dpa3": ["channels=8", "edge_channels=4", "angle_channels=2", "layers=3", "fitting=[8,8]"],
}


def test_the_tried_versions_are_those_that_the_peers_pin():
    pins = "".join(path.read_text() for path in (HERE.parents[1] / "peers").glob("*.txt"))
    assert all(f"{package.name}=={package.tried}\n" in pins for package in PACKAGES)


@pytest.mark.peers
@pytest.mark.parametrize("package", ["mace", "torchmd", "deepmd", "nequip", *GUESTS])
def test_its_models_give_the_same_results(package, tmp_path):
    require(peer := GUESTS.get(package, package))
    script = HERE / f"in_peer/{package}_cases.py"
    code = f"import runpy, sys; sys.path.append({str(script.parent)!r}); "
    code += f"runpy.run_path({str(script)!r}, run_name='__main__')"
    done = run_in_peer(peer, ["-c", code], tmp_path, peer_python(peer))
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
