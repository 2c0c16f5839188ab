"""What a package's trainer leaves runs in the matrix, in its package and as our model."""

import pytest
from peer_environments import require
from tiny_structures import public_file

from devtools import trained_models
from forcebench.cli import main
from forcebench.records import read_records


@pytest.mark.peers
@pytest.mark.parametrize(("name", "peer"), [("deepmd.pt", "deepmd"), ("schnet.ckpt", "torchmd")])
def test_both_sides_have_one_error_on_held_out_water(name, peer, tmp_path):
    require(peer)
    held_out = public_file("deepmd_water_dft") / "data_3"
    training = trained_models.TRAININGS[name] | {"task.epochs": 1, "system.structures": 5}
    trained_models.train(tmp_path / name, training)
    family = name.partition(".")[0]
    cells = [f"model={family},upstream_{family}", f"model.checkpoint={tmp_path / name}"]
    frame = ["system=file", f"system.path={held_out}", "system.frames=0", "min_seconds=0.01"]
    assert main(["run", "-m", *cells, *frame, f"out={tmp_path}"]) == 0
    ours, theirs = (one["metrics"]["label_rmse_ev_per_angstrom"] for one in read_records(tmp_path))
    assert 0.1 < ours < 10 and theirs == pytest.approx(ours, rel=1e-4)
