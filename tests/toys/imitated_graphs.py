"""CUDA graphs as far as a CPU can imitate them: a replay repeats the ops, on the same tensors."""

from contextlib import nullcontext
from unittest.mock import Mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from forcebench.preparing import replay


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.ops, self.pool = [], Mock()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.ops.append((func, args, kwargs or {}, result := func(*args, **(kwargs or {}))))
        return result

    @torch.no_grad()
    def replay(self):
        for func, args, kwargs, result in self.ops:
            for old, new in zip(
                tree_leaves(result), tree_leaves(func(*args, **kwargs)), strict=True
            ):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


def imitate(monkeypatch):
    parts = {
        "CUDAGraph": Graph,
        "graph": lambda graph, **_: graph,
        "Stream": Mock,
        "current_stream": Mock,
        "stream": lambda _: nullcontext(),
        "get_rng_state": torch.get_rng_state,
    }
    for name, part in parts.items():
        monkeypatch.setattr(torch.cuda, name, part)
    monkeypatch.setattr(replay, "_require_cuda", lambda device: None)
