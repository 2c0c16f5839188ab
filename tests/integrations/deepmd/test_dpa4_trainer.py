"""`dp --pt train` with DPA-4, on public data, with and without `launch`."""

import json
import os
from pathlib import Path

import pytest
import torch
import trainings
from peer_environments import require

from forcebench.integrations.deepmd.trainer import dpa4_settings

pytestmark = pytest.mark.peers


def test_it_ends_with_the_model_of_the_plain_run(tmp_path):
    require("deepmd")
    if not (structures := os.environ.get("FORCEBENCH_STRUCTURES")):
        pytest.skip("set FORCEBENCH_STRUCTURES")
    model = dpa4_settings("float64", cutoff=3.0, channels=4) | {"type_map": ["O", "H"]}
    model["descriptor"] |= {"ffn_neurons": 4, "seed": 1}
    # Their kernels take minutes to build, and `dpa4_cases.py` has them.
    model["descriptor"] |= {"message_node_so3": False, "ffn_so3_grid": False, "so3_readout": "none"}
    model["fitting_net"] |= {"seed": 1}
    data = {"systems": str(Path(structures, "deepmd_water_dft")), "batch_size": 1}
    settings = {
        "model": model | {"data_stat_nbatch": 1},
        "learning_rate": {"type": "exp", "start_lr": 1e-2, "stop_lr": 1e-3, "decay_steps": 1},
        "loss": {"type": "ener"},
        "training": {"training_data": data, "numb_steps": 4, "seed": 1, "save_freq": 1},
    }
    command = ["dp", "--pt", "train", "input.json", "--skip-neighbor-stat"]
    for way in ("plain", "launched"):
        (folder := tmp_path / way).mkdir()
        (folder / "input.json").write_text(json.dumps(settings))
        printed = trainings.run("deepmd", command, folder, way == "launched")
    assert printed.count("forcebench: replaced modules of SeZMModel") == 1, printed
    assert "as before" not in printed and "keeps its own" not in printed, printed

    def weights(path):
        state = torch.load(tmp_path / path)["model"].values()
        return torch.cat([x.double().flatten() for x in state if torch.is_tensor(x)])

    expected = weights("plain/model.ckpt.pt")
    learnt = (expected - weights("plain/model.ckpt-3.pt")).norm()
    assert (weights("launched/model.ckpt.pt") - expected).norm() < 1e-8 * learnt
