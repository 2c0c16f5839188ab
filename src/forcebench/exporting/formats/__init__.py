"""The files that a force graph is written to. Each module has `require`, `write` and `load`."""

from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

from forcebench.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

    from forcebench.exporting.graph import ForceGraph

Runner = Callable[[dict[str, "Tensor"]], Sequence["Tensor"]]
_MODULES = {".onnx": "onnx", ".pt2": "aoti", ".py": "source"}


class Format(Protocol):
    SUFFIX: str

    def require(self) -> None:
        """Raise `Unavailable` unless this machine can write and run the format."""

    def write(self, graph: "ForceGraph", path: Path) -> None: ...

    def load(self, path: Path) -> Runner: ...


def format_of(path: Path) -> Format:
    if path.suffix.lower() not in _MODULES:
        raise InputError(f"{path.name} must end in {', '.join(_MODULES)}, which names its format")
    return cast(Format, import_module(f"{__name__}.{_MODULES[path.suffix.lower()]}"))
