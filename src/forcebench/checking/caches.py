"""Caches that were filled before the check. Every copy would inherit them, and so agree."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from operator import attrgetter

import torch
from torch import Tensor, nn

from forcebench._torch.dispatch import tree_leaves


def filled_caches(new: Callable[[], nn.Module], energy: Callable[[nn.Module], Tensor]) -> list[str]:
    """The attributes that a call fills again once they are emptied, for the same energy."""
    model = new()
    found: list[str] = []
    saved = model.state_dict()
    paths = [
        f"{path}.{name}".lstrip(".")
        for path, module in model.named_modules()
        for name, value in (*vars(module).items(), *module.named_buffers(recurse=False))
        if name not in ("_parameters", "_buffers") and _holds_tensors(value)
    ]
    with suppress(Exception):  # the probes say what is wrong
        paths = [path for path in paths if path not in saved]
        expected = energy(model) if paths else torch.empty(0)
        for path in paths:
            with suppress(Exception):  # then it is no cache
                again = energy(copy := emptied(new(), [*found, path]))
                if _holds_tensors(attrgetter(path)(copy)) and torch.allclose(again, expected):
                    found.append(path)
    return found


def emptied(model: nn.Module, paths: Iterable[str]) -> nn.Module:
    for path in paths:
        owner, _, name = path.rpartition(".")
        held = getattr(module := model.get_submodule(owner), name)
        setattr(module, name, type(held)() if isinstance(held, dict | list) else None)
    return model


def _holds_tensors(value: object) -> bool:
    return any(isinstance(leaf, Tensor) for leaf in tree_leaves(value))
