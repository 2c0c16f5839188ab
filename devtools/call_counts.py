"""What an accelerated model asks of a GPU outside its CUDA graphs. It needs none."""

from collections.abc import Sequence
from unittest.mock import patch

import numpy as np
import torch
from ase import Atoms
from rich.progress import track
from torch import nn

from devtools import imitated_graphs
from devtools.fake_cuda import FakeCuda
from forcebench.compiler.inputs import Inputs
from forcebench.core.batch import Batch
from forcebench.core.declared import cutoff_of
from forcebench.core.derivatives import Outputs
from forcebench.guard import ModelGuard, values
from forcebench.preparing import replay
from forcebench.strategies.eager import Eager


def guard_counts(model: nn.Module) -> dict[str, int]:
    """For comparing every tensor by value, which is more than any caller asks for."""
    with patch.object(values, "_COMPARED_IN_PLACE", torch.inf):  # as on a GPU
        guard = ModelGuard(model).remember()
        with (fake := FakeCuda()).following():
            assert guard.holds()
    return {"guard_ops": fake.launches.total(), "guard_waits": len(fake.waits)}


def replay_counts(
    model: nn.Module, frames: Sequence[Atoms], size: int, steps: int
) -> dict[str, float]:
    """A training on shuffled batches, with all of `Replayed` but the graphs themselves."""
    rng, epoch = np.random.default_rng(0), -(-len(frames) // size)
    real, padded, replayed = list[int](), list[int](), replay.Replayed(Eager(model, False))

    class Capture:
        repeatable = False

        def __init__(self, *_: object) -> None: ...

        def __call__(self, inputs: Inputs) -> Outputs:
            padded.append(inputs.batch(inputs.tensors).edges.shape[1])
            return {}

    with patch.multiple(replay, Capture=Capture, GraphPool=imitated_graphs.Pool, _require_cuda=id):
        for step in track(range(steps), f"batches of {size}", transient=True):
            if not step % epoch:
                batches = iter(
                    np.split(rng.permutation(len(frames)), range(size, len(frames), size))
                )
            if step == epoch:
                replays_before = replayed.replays
            batch = Batch.from_atoms([frames[n] for n in next(batches)], cutoff_of(model))
            replayed(batch := batch.ready_for(model))
            real.append(batch.edges.shape[1])
            padded += real[len(padded) :]  # a step without a graph
    return {
        "steps": steps,
        "captures": replayed.captures,
        "replayed_after_first_epoch": (replayed.replays - replays_before) / (steps - epoch),
        "padding": 1 - sum(real) / sum(padded),
    }
