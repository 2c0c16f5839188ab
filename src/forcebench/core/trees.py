"""The values in a call's arguments. torch's pytree takes longer for them than most ops do."""

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def leaves_of(kind: type[T], tree: Any) -> list[T]:
    if isinstance(tree, kind):
        return [tree]
    if isinstance(tree, dict):
        tree = tuple(tree.values())
    if isinstance(tree, list | tuple):
        return [leaf for each in tree for leaf in leaves_of(kind, each)]
    return []


def with_changed(kind: type[T], change: Callable[[T], Any], tree: Any) -> Any:
    """Any container but a list, a dict or a tuple, named or not, is passed on as it is."""
    if isinstance(tree, kind):
        return change(tree)
    if type(tree) is dict:
        return {key: with_changed(kind, change, each) for key, each in tree.items()}
    if type(tree) in (list, tuple):
        return type(tree)([with_changed(kind, change, each) for each in tree])
    if isinstance(tree, tuple) and hasattr(tree, "_make"):
        return tree._make([with_changed(kind, change, each) for each in tree])
    return tree
