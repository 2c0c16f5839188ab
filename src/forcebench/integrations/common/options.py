"""Refusing, by name, whatever a checkpoint asks for that our models do not do."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from forcebench.errors import InputError


def require(name: str, value: Any, *supported: Any) -> None:
    if value not in supported:
        choices = ", ".join(repr(choice) for choice in supported)
        raise InputError(
            f"the model has {name} = {value!r}, which is not implemented (only {choices})"
        )


def require_unset(prefix: str, settings: Mapping[str, Any], known: Sequence[str]) -> None:
    """Every setting but the known ones must be off, so that upstream's new options are refused."""
    for name, value in settings.items():
        if name not in known and value and str(value).lower() != "none":
            raise InputError(f"the model sets {prefix}{name}, which is not implemented")


def require_throughout(model: nn.Module, **settings: Any) -> None:
    """Every module that has its own copy of one of these must have that value.

    None stands for any way to say that it is off.
    """
    for path, module in model.named_modules():
        for name, expected in settings.items():
            value = getattr(module, name, expected)
            if value or expected is not None:
                require(f"{path}.{name}".lstrip("."), value, expected)


def places(elements: Sequence[int], known: Sequence[int]) -> list[int]:
    """Where each element stands in the checkpoint's own order."""
    if missing := [number for number in elements if number not in known]:
        raise InputError(
            f"the checkpoint has no weights for atomic numbers {missing}, only for {list(known)}"
        )
    return [list(known).index(number) for number in elements]


def place_of_head(heads: Sequence[str], head: str | None) -> int:
    """Without a name, the only head or upstream's default one, as in its own calculator."""
    if head is None:
        found = [n for n, name in enumerate(heads) if len(heads) == 1 or name.lower() == "default"]
    else:
        found = [n for n, name in enumerate(heads) if name == head]
    if not found:
        problem = "several heads, so choose one with head=" if head is None else f"no head {head!r}"
        raise InputError(f"the model has {problem}; its heads are {list(heads)}")
    return found[0]


def chosen(tensor: Tensor, rows: Sequence[int], axis: int = 0) -> Tensor:
    """`index_select` by slices. An accelerated model maps its weights on every step, and an
    index would have to be copied from the host, which a CUDA graph cannot capture.
    """
    if list(rows) == list(range(tensor.shape[axis])):
        return tensor
    runs = groupby(enumerate(rows), lambda pair: pair[1] - pair[0])
    spans = [[row for _, row in run] for _, run in runs]
    parts = [tensor.narrow(axis, span[0], len(span)) for span in spans]
    return torch.cat(parts, axis)
