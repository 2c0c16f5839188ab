"""`python late_fault.py RANK FOLDER`: one of two ranks. The second's kernels go wrong in time."""

import os
import sys
from datetime import timedelta
from pathlib import Path

import torch
from ase.build import molecule
from torch import distributed
from torch.nn.parallel import DistributedDataParallel
from toy_package import PACKAGE, Toy, ToyAdapter

from forcebench import accelerate
from forcebench.integrations import PACKAGES
from forcebench.integrations.common import checked_call

SHORTEST_GAP = 2  # so that calls 1, 3, 6 and 12 are checked


def step(model, atoms="CH3OH"):
    atoms = molecule(atoms)
    outputs = model(torch.tensor(atoms.numbers), torch.tensor(atoms.positions))
    (outputs["forces"].square().sum() + 0.01 * outputs["energy"].sum()).backward()
    return outputs


def wrong_outputs(adapter, native, batch, topology):
    return {"energy": 1.001 * native(batch)}


if __name__ == "__main__":
    rank, folder = int(sys.argv[1]), Path(sys.argv[2])
    PACKAGES["toy"], checked_call.SHORTEST_GAP, right = PACKAGE, SHORTEST_GAP, ToyAdapter.outputs
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    meeting = (folder / "meeting").as_uri()
    distributed.init_process_group("gloo", meeting, timedelta(minutes=8), world_size=2, rank=rank)
    for strict in (False, True):
        model = DistributedDataParallel(accelerate(Toy(), strict=strict))
        optimiser = torch.optim.SGD(model.parameters(), 1e-3)
        for call in range(1, 9):
            ToyAdapter.outputs = wrong_outputs if rank and call > 3 else right
            optimiser.zero_grad()
            step(model, "CH3OH" if rank else "CH3CHO")
            optimiser.step()
            print(strict, call, flush=True)
        torch.save(model.state_dict(), folder / f"{strict}{rank}.pt")
