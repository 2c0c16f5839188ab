"""What the benchmark asks of a package's own trainer, and what it gets back."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from forcebench.errors import Unsupported

if TYPE_CHECKING:
    from ase import Atoms


class Request(NamedTuple):
    frames: list["Atoms"]  # with `REF_energy`, `REF_forces` and perhaps `REF_stress`
    model: Mapping[str, Any]  # the config of the `upstream_` model, for its sizes
    dtype: str
    epochs: int
    batch_size: int
    seed: int


class Training(NamedTuple):
    """A command, to run in the folder that holds its files."""

    family: str
    command: list[str]
    model: str  # a pattern for the file that it leaves
    steps_per_epoch: int | None = None  # if it validates between epochs

    def final_model(self, folder: Path) -> Path:
        return max(folder.glob(self.model))


def require_same_atoms(frames: list["Atoms"]) -> None:
    if any(atoms.numbers.tolist() != frames[0].numbers.tolist() for atoms in frames):
        raise Unsupported("this trainer's files hold the same atoms in every frame, in one order")
