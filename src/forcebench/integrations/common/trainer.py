"""What the benchmark asks of a package's own trainer, and what it gets back."""

import csv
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
    steps_per_epoch: int = 1  # between two validations

    def final_model(self, folder: Path) -> Path:
        return max(folder.glob(self.model), key=lambda path: path.stat().st_mtime_ns)


def logged_by_epoch(path: Path, column: str, first_epoch: int = 0) -> dict[int, float]:
    """A column of a trainer's CSV log, by the number of epochs that were done."""
    with path.open(newline="") as log:
        rows = [row for row in csv.DictReader(log) if row[column]]
    return {int(float(row["epoch"])) + 1 - first_epoch: float(row[column]) for row in rows}


def write_for_ase(path: Path, frames: list["Atoms"]) -> None:
    """With the labels under the names that ASE takes for a calculator's results."""
    from ase.io import write

    renamed = [atoms.copy() for atoms in frames]
    for table in (table for atoms in renamed for table in (atoms.info, atoms.arrays)):
        for key in [key for key in table if key.startswith("REF_")]:
            table[key.removeprefix("REF_")] = table.pop(key)
    write(path, renamed)


def require_same_atoms(frames: list["Atoms"]) -> None:
    if any(atoms.numbers.tolist() != frames[0].numbers.tolist() for atoms in frames):
        raise Unsupported("this trainer's files hold the same atoms in every frame, in one order")
