"""LAMMPS as an engine of `task=simulation`. `ranks.py` is the other end."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import ase.io
import numpy as np
import torch
from ase import units
from ase.data import chemical_symbols
from numpy.typing import NDArray

from forcebench.core.declared import cutoff_of
from forcebench.errors import Unavailable, Unsupported
from forcebench.frozen import freeze
from forcebench.integrations.common.engine import Engine, Request, Results, Step
from forcebench.integrations.lammps.session import on_this_machine

_INPUT = """units metal
read_data atoms.data
pair_style mliap unified EXISTS 0
pair_coeff * * {symbols}
neighbor {skin} bin
compute virial all pressure NULL virial
thermo_style custom pe c_virial[*]
thermo 1
run 0 post no
"""


@dataclass
class Lammps(Engine):
    """Each rank has the cell's `threads`. A step includes handing LAMMPS the moves, by a file."""

    ranks: int = 1
    skin: float = 0.5

    def start(self, request: Request) -> Step:
        atoms, model = request.atoms, request.loaded()
        if not atoms.pbc.all() or np.triu(atoms.cell, 1).any():
            raise Unsupported("this engine needs a periodic cell that is lower triangular")
        if not shutil.which("mpirun"):
            raise Unavailable("there is no mpirun: take a model with `peer: simulation`")
        freeze(model)  # which refuses a model without layers
        folder = Path(request.cleanup.enter_context(TemporaryDirectory()))
        symbols = [chemical_symbols[number] for number in np.unique(atoms.numbers)]
        ase.io.write(folder / "atoms.data", atoms, "lammps-data", specorder=symbols, masses=True)
        (folder / "in.lammps").write_text(_INPUT.format(symbols=" ".join(symbols), skin=self.skin))
        torch.save(model, folder / "model.pt")
        self._ranks = subprocess.Popen(
            [*on_this_machine(self.ranks), sys.executable, "-m", f"{__package__}.ranks"],
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        request.cleanup.enter_context(self._ranks)
        self._sizes = {"halo": self.skin + cutoff_of(model), "volume": atoms.get_volume()}

        def step(positions: NDArray[np.float64]) -> Results:
            np.save(folder / "moves.npy", positions - atoms.positions)
            atoms.positions, thermo = positions, self._ask("step")
            stress = [-units.bar * thermo[f"c_virial[{n}]"] for n in (1, 2, 3, 6, 5, 4)]
            results = {"energy": thermo["PotEng"], "forces": np.load(folder / "forces.npy")}
            return results | ({"stress": stress} if request.stress else {})

        return step

    def metrics(self) -> dict[str, float]:
        return self._ask("exchange") | self._sizes

    def _ask(self, request: str) -> dict[str, float]:
        assert self._ranks.stdin and self._ranks.stdout
        print(request, file=self._ranks.stdin, flush=True)
        for line in self._ranks.stdout:
            if line.startswith("{"):
                return json.loads(line)
        raise RuntimeError(f"mpirun ended with status {self._ranks.wait()}")
