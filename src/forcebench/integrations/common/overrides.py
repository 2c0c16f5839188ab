"""A package's own forward, in which some methods of its known modules are ours."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor, nn

from forcebench._torch.calls import plain_call
from forcebench._torch.views import overridden
from forcebench.core.declared import first_tensor
from forcebench.errors import Unsupported
from forcebench.integrations import package_of
from forcebench.integrations.common.adapter import Arguments
from forcebench.integrations.common.known import require_known


class Override:
    """Comes before a module's own class, in a view of the module: `self` has its attributes."""

    __slots__ = ()
    label: ClassVar[str]

    @staticmethod
    def require_covered(module: Any) -> None:
        """Its settings, and the classes of those children whose own code no longer runs."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class Overrides(ABC):
    """Those of one model. They go by the modules' paths, and so serve a copy of it too."""

    # By the name of a module's class. Without one of the first, the others would gain little.
    by_class: ClassVar[Mapping[str, type[Override]]]
    # Attributes that a call writes before it reads them, and methods that it never uses.
    set_by_each_call: ClassVar[tuple[str, ...]] = ()
    unused_methods: ClassVar[tuple[str, ...]] = ()
    constructors: ClassVar[tuple[str, ...]] = ()  # as for an `Adapter`

    def __init__(self, model: nn.Module) -> None:
        like = first_tensor(model)
        if like.dtype not in (torch.float32, torch.float64):
            raise Unsupported(f"there are no kernels for {like.dtype}")
        self._chosen, self._notes = dict[str, type[Override]](), list[str]()
        self.kept = ""  # why a module of the first class keeps its own code
        main = next(iter(self.by_class.values()))
        for path, module in model.named_modules():
            if override := self._override_for(module):
                try:
                    require_known(module, self.unused_methods)
                    override.require_covered(module)
                    self._chosen[path] = override
                except Unsupported as reason:
                    note = f"{path or type(model).__name__} keeps its own code: {reason}"
                    self._notes.append(note)
                    self.kept = note if override is main else self.kept
        if main not in self._chosen.values():
            raise Unsupported(self.kept)

    @classmethod
    def _override_for(cls, module: nn.Module) -> type[Override] | None:
        """For a subclass too, so that it is refused by name."""
        names = (kind.__name__ for kind in type(module).__mro__)
        return next((cls.by_class[name] for name in names if name in cls.by_class), None)

    @classmethod
    def serves(cls, model: nn.Module) -> bool:
        main = next(iter(cls.by_class.values()))
        return any(cls._override_for(module) is main for module in model.modules())

    @abstractmethod
    def probe(self, call: Arguments) -> tuple[Arguments, Tensor]:
        """A call on a few of this one's atoms, and the positions in it."""

    def for_check(self, copy: nn.Module, dtype: torch.dtype) -> nn.Module:
        """Readies a copy whose tensors are in `dtype`."""
        return copy

    def by_id(self, model: nn.Module) -> dict[int, type[Override]]:
        return {id(model.get_submodule(path)): kind for path, kind in self._chosen.items()}

    def __call__(self, model: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        return plain_call(overridden(model, self.by_id(model)))(*args, **kwargs)

    def __str__(self) -> str:
        counts = Counter(override.label for override in self._chosen.values())
        replaced = ", ".join(f"{label} ×{count}" for label, count in sorted(counts.items()))
        return f"{replaced}; {self.kept or self._notes[0]}" if self._notes else replaced


def overrides_for(model: nn.Module) -> type[Overrides] | None:
    package = package_of(model)
    kind = resolve_name(package.overrides) if package and package.overrides else None
    return kind if kind and kind.serves(model) else None


def require_exactly(name: str, *modules: object) -> None:
    for module in modules:
        if type(module).__name__ != name:
            raise Unsupported(f"it holds a {type(module).__name__} in place of a {name}")
        require_known(module)
