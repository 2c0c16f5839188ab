"""Has the model changed? Asked by all that was built from it: a graph, a table, a replacement."""

from collections.abc import Callable, Collection
from itertools import chain, compress, starmap
from operator import attrgetter, call, is_, is_not
from typing import Any

from torch import Tensor, nn

from forcebench.guard.values import StoredValues
from forcebench.guard.walk import PLAIN, Walk, contents, readers

_OUTLINE = attrgetter("shape", "dtype", "device")


class ModelGuard:
    """Watches all that `forward` can read, but for the `ignored` paths.

    A graph takes the tensors as inputs, and so asks for `tensors()`. What was computed from
    tensors asks for `remember()`, and then whether it `holds()`.
    """

    def __init__(self, model: nn.Module, ignored: Collection[str] = ()) -> None:
        self.model, self._found = model, (found := Walk(model, ignored))
        self.names, self.values = found.names, found.values
        self.tensor_paths = [path for path, x in self.values.items() if isinstance(x, Tensor)]
        others = [path for path, x in self.values.items() if not isinstance(x, Tensor)]
        self._tensors = readers([found.places[path] for path in self.tensor_paths])
        self._others = readers([found.places[path] for path in others])
        self._then = [self.values[path] for path in others]
        self._lengths = list(map(len, found.sized))
        self._keys = list(chain(*found.ordered))
        self._types = list(map(type, found.objects))
        self._remembered: Callable[[list[Tensor]], bool] = lambda _: False

    def tensors(self) -> list[Tensor] | None:
        """Today's tensor at each of `tensor_paths`, or None if anything else has changed."""
        tensors: list[Any]
        found = self._found
        try:
            now, tensors = list(map(call, *self._others)), list(map(call, *self._tensors))
        except (LookupError, AttributeError, ValueError):
            return None
        pairs = zip(now, self._then, strict=True)  # all but a few are the very same objects
        holds = (
            all(starmap(_same, compress(pairs, map(is_not, now, self._then))))
            and list(map(len, found.sized)) == self._lengths
            and all(map(is_, chain(*found.ordered), self._keys))
            and list(map(type, found.objects)) == self._types
            and all(contents(value) == then for value, then in found.mutable.values())
            and all(issubclass(kind, Tensor) for kind in set(map(type, tensors)))
        )
        return tensors if holds else None

    def remember(
        self, by_value: Callable[[str, Tensor], bool] = lambda *_: True, by_identity: bool = False
    ) -> "ModelGuard":
        """Stores the values of the tensors that `by_value` picks, given each one's path.

        With `by_identity`, every tensor must also stay the same object, of one shape and kind.
        """
        if (then := self.tensors()) is not None:
            picked = list(map(by_value, self.tensor_paths, then))
            values, outline = StoredValues(list(compress(then, picked))), list(map(_OUTLINE, then))

            def is_as_then(now: list[Tensor]) -> bool:
                if by_identity and not (
                    all(map(is_, now, then)) and list(map(_OUTLINE, now)) == outline
                ):
                    return False
                return values.equal(list(compress(now, picked)))

            self._remembered = is_as_then
        return self

    def holds(self) -> bool:
        """Whether all is as it was at `remember()`."""
        return (now := self.tensors()) is not None and self._remembered(now)

    def changes(self, later: "ModelGuard") -> list[str]:
        """The paths at which the two differ."""

        def differs(old: object, new: object) -> bool:
            # What a container holds has paths of its own.
            rebuilt = type(old) is type(new) and isinstance(old, dict | list | tuple)
            return not (rebuilt or _same(old, new))

        paths, old, new = self.values | later.values, self._found.mutable, later._found.mutable
        changed = [p for p in paths if differs(self.values.get(p, ...), later.values.get(p, ...))]
        return changed + [path for path in old if path in new and old[path][1] != new[path][1]]


def _same(first: object, second: object) -> bool:
    plain = type(first) is type(second) and isinstance(first, PLAIN)
    return first is second or (plain and bool(first == second))
