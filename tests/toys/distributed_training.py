"""`python distributed_training.py RANK FOLDER`: one of two processes that train together."""

import os
import sys
from datetime import timedelta
from pathlib import Path

import torch
from tiny_models import CUTOFF, tiny_model
from tiny_structures import crystal, other_crystal
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from forcebench import Batch, prepare

STRATEGIES = ("eager", "functional", "custom_op", "custom_op_compile")


def new_model():
    return tiny_model("schnet", layers=1)


def batch_of(rank, step):
    atoms = (other_crystal() if rank else crystal()) * (1 + step, 1, 1)
    return Batch.from_atoms(atoms, CUTOFF, torch.float64)


def loss_of(outputs):
    return outputs["energy"].sum() + outputs["forces"].square().sum()


if __name__ == "__main__":
    rank, folder = int(sys.argv[1]), Path(sys.argv[2])
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    meeting = (folder / "meeting").as_uri()
    distributed.init_process_group("gloo", meeting, timedelta(minutes=8), world_size=2, rank=rank)
    for strategy in STRATEGIES:
        model = new_model()
        fast = DistributedDataParallel(prepare(model, strategy))
        optimiser = torch.optim.SGD(fast.parameters(), 1e-3)
        for step in range(3):
            optimiser.zero_grad()
            loss_of(fast(batch_of(rank, step))).backward()
            optimiser.step()
        torch.save(model.state_dict(), folder / f"{strategy}{rank}.pt")
    distributed.destroy_process_group()
