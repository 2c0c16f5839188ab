"""`python -m peers.launches.native`: the same model as ours, trained in a bare loop.

Its step is the bound for a launched trainer's: it loads no data, and searches no neighbours.
"""

import json
import sys
import time
from pathlib import Path

import torch
from ase.io import read

from forcebench import Batch, prepare
from forcebench.checkpoints import import_checkpoint

_STEPS = 8


def main(family: str, path: str, dtype: str, folder: str, batch_size: str) -> None:
    frames, size = list(read(Path(folder) / "frames.xyz", ":")), int(batch_size)
    model = import_checkpoint(path, family, frames[:1], trust=True, dtype=getattr(torch, dtype))
    fast, optimiser = prepare(model, "custom_op"), torch.optim.Adam(model.parameters(), 1e-4)
    groups = [frames[start : start + size] for start in range(0, len(frames) - size + 1, size)]
    batches = [Batch.from_atoms(group, fast.cutoff, getattr(torch, dtype)) for group in groups]
    ends = []
    for step in range(_STEPS + 1):
        outputs = fast(batches[step % len(batches)])
        optimiser.zero_grad()
        (outputs["energy"].square().mean() + outputs["forces"].square().mean()).backward()
        optimiser.step()
        ends.append(time.perf_counter())
    (Path(folder) / "step_ends.json").write_text(json.dumps(ends))


if __name__ == "__main__":
    main(*sys.argv[1:])
