"""What was built for a model, for as long as the model is what it was then."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from forcebench.compiler.inputs import Inputs
from forcebench.core.batch import Batch
from forcebench.guard import ModelGuard

Built = TypeVar("Built")


@dataclass(frozen=True, eq=False)
class _Entry(Generic[Built]):
    guard: ModelGuard
    kind: Hashable
    built: Built


class Guarded(Generic[Built]):
    """Keeps the `most` that were used last. A copy or a pickle of it starts empty."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._entries: list[_Entry[Built]] = []  # never changed in place, for other threads' sake

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Guarded, (self._most,)

    def __iter__(self) -> Iterator[Built]:
        return (entry.built for entry in self._entries)

    def find(
        self, batch: Batch, kernels: bool, fits: Callable[[Built, Inputs], bool]
    ) -> tuple[Built, Inputs] | None:
        for entry in (entries := self._entries):
            inputs = Inputs.under(entry.guard, batch, kernels)
            if inputs and inputs.kind() == entry.kind and fits(entry.built, inputs):
                if entry is not entries[0]:
                    self._entries = [entry, *(other for other in entries if other is not entry)]
                return entry.built, inputs
        return None

    def add(self, built: Built, inputs: Inputs) -> None:
        entry = _Entry(inputs.guard, inputs.kind(), built)
        self._entries = [entry, *self._entries][: self._most]

    def change(self, now: ModelGuard) -> str | None:
        """The path of a Python value that is not what it was for the last entry."""
        for then in (entry.guard for entry in self._entries[:1]):
            changed = (path for path in then.changes(now) if path not in now.tensor_paths)
            return next(changed, None)
        return None
