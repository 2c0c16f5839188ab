"""`DistributedDataParallel` around a prepared module, in two gloo processes."""

import subprocess
import sys
from pathlib import Path

import torch
from distributed_training import STRATEGIES, batch_of, loss_of, new_model
from model_outputs import assert_same_outputs

from forcebench import prepare


def test_two_processes_train_as_one_on_both_their_batches(tmp_path):
    script = Path(__file__).parents[1] / "toys/distributed_training.py"
    ranks = [subprocess.Popen([sys.executable, script, str(rank), tmp_path]) for rank in (0, 1)]
    try:
        model = new_model()
        fast, optimiser = prepare(model, "eager"), torch.optim.SGD(model.parameters(), 1e-3)
        for step in range(3):
            optimiser.zero_grad()
            (sum(loss_of(fast(batch_of(rank, step))) for rank in (0, 1)) / 2).backward()
            optimiser.step()
        assert [rank.wait(600) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    start = new_model().state_dict()

    def change(state):
        return {"weights": torch.cat([(state[name] - start[name]).flatten() for name in start])}

    for strategy in STRATEGIES:
        for rank in (0, 1):
            found = torch.load(tmp_path / f"{strategy}{rank}.pt")
            assert_same_outputs(change(found), change(model.state_dict()), 1e-9)
