"""`forcebench lmp` under mpirun, against the package's own calculator on what LAMMPS has dumped."""

import re
import subprocess
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.data import atomic_masses, atomic_numbers
from peer_environments import require

from forcebench.core.installation import environment_for, peer_python
from forcebench.integrations.lammps.session import on_this_machine

pytestmark = pytest.mark.peers

PEERS = {"mace": "simulation", "sevennet": "simulation_sevennet"}
PACKAGE_SIDE = str(Path(__file__).with_name("package_side.py"))
FORCEBENCH = ["python", "-m", "forcebench.cli"]
STYLE = "mliap unified model.pt 0"
MOVING = "velocity all create 600 1 mom yes loop geom\nfix 1 all nve\ntimestep 0.0002\n"
VOIGT = [0, 1, 2, 5, 4, 3]  # from LAMMPS's xx yy zz xy xz yz
THERMO = ["pe", "etotal", *(f"c_p[{n}]" for n in range(1, 7)), "lx", "ly", "lz", "xy", "xz", "yz"]


@dataclass
class Case:
    types: str = "H O Mg Si Cu"
    grid: tuple = (4, 3, 3)
    tilts: tuple = (0, 0, 0)
    vacuum: float = 0
    setup: str = ""
    pair: str = f"pair_style {STYLE}\npair_coeff * * {{types}}"
    commands: str = ""
    steps: int = 0
    units: str = "metal"
    ignored: list = field(default_factory=list)  # types that the model does not see

    def data(self):
        rng, names = np.random.default_rng(0), self.types.split()
        sides = 2.1 * np.array(self.grid) + [self.vacuum, 0, 0]
        cell = np.diag(sides)
        cell[[1, 2, 2], [0, 0, 1]] = self.tilts
        fractions = (np.indices(self.grid).reshape(3, -1).T + 0.5) * 2.1 / sides
        positions = fractions @ cell + rng.normal(0, 0.15, fractions.shape)
        lines = ["", f"{len(positions)} atoms", f"{len(names)} atom types"]
        lines += [f"0 {side} {x}lo {x}hi" for side, x in zip(sides, "xyz", strict=True)]
        lines += ["{} {} {} xy xz yz".format(*self.tilts)] * any(self.tilts)
        lines += ["", "Masses", ""]
        lines += [f"{n + 1} {atomic_masses[atomic_numbers[x]]}" for n, x in enumerate(names)]
        lines += ["", "Atoms", ""]
        ids = 3 * rng.permutation(len(positions)) + 1
        for n, (x, y, z) in enumerate(positions):
            lines.append(f"{ids[n]} {n % len(names) + 1} {x} {y} {z}")
        return "\n".join(lines) + "\n"

    def script(self, name):
        printed = " ".join(f"$({x}:%.17g)" for x in THERMO)
        return f"""clear
units {self.units}
{self.setup}
read_data {name}.data
{self.pair.format(types=self.types)}
compute e all pe/atom
compute s all stress/atom NULL virial
compute p all pressure NULL virial
thermo_style custom step {" ".join(THERMO)}
{self.commands}
reset_timestep 0
dump 1 all custom {self.steps or 1} {name}.dump id type x y z fx fy fz c_e c_s[*]
dump_modify 1 format float %.17g sort id
fix energy all print 1 "$(etotal:%.17g) $(ke:%.17g)" file {name}.energy screen no
run {self.steps}
print "{printed}" file {name}.thermo
"""


CASES = {
    "plain": Case(),
    "three_tilts": Case(tilts=(1.7, -1.1, 2.3)),
    "under_the_cutoff": Case("Cu O", grid=(1, 1, 2), tilts=(0.3, 0.2, -0.4)),
    "one_atom": Case("Cu", grid=(1, 1, 1), tilts=(0.3, 0.2, -0.4)),
    "slab": Case(grid=(2, 3, 3), vacuum=40, setup="processors * 1 1\nboundary f p p"),
    "subset_in_another_order": Case("Si H"),
    "two_types_of_one_element": Case("O Mg O"),
    "no_rebuild": Case(commands=MOVING + "neigh_modify once yes", steps=5),
    "sorting_and_migration": Case(
        setup="atom_modify sort 1 1.5",
        commands=MOVING + "velocity all set 900 500 0 sum yes\nneigh_modify every 1 check no",
        steps=6,
    ),
    "added_and_deleted": Case(
        commands="run 0\nregion cut block 0 2 INF INF INF INF\ndelete_atoms region cut\nrun 0\n"
        "create_atoms 2 single 0.9 3 3\ncreate_atoms 3 single 1.1 1 5"
    ),
    "changed_types": Case(commands="run 0\nset type 1 type 4"),
    "barostat": Case(
        tilts=(0.5, 0.2, 0.1),
        commands=MOVING.replace("nve", "npt temp 600 600 0.02 tri 0 0 0.05"),
        steps=5,
    ),
    "balanced": Case(vacuum=9, setup="comm_style tiled", commands="balance 1 rcb"),
    "nve": Case(grid=(4, 2, 2), commands=MOVING + "neighbor 0.1 bin", steps=40),
    "units_real": Case(units="real"),
    "hybrid_overlay": Case(
        pair=f"pair_style hybrid/overlay zero 5 {STYLE}\npair_coeff * * zero\n"
        "pair_coeff * * mliap {types}"
    ),
    "hybrid_with_null": Case(
        "O Ar Cu",
        pair=f"pair_style hybrid zero 3 {STYLE}\npair_coeff * * mliap O NULL Cu\n"
        "pair_coeff 2 2*3 zero\npair_coeff 1 2 zero",
        ignored=[2],
    ),
}


def run(package, command, folder, **options):
    environment = environment_for(str(peer_python(PEERS[package])), 1, folder)
    environment["OMPI_MCA_mpi_yield_when_idle"] = "1"  # there may be more ranks than cores
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=900, **options
    )


def succeed(*arguments):
    done = run(*arguments)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    @cache
    def prepare(package):
        require(PEERS[package])
        folder = tmp_path_factory.mktemp(package)
        succeed(package, ["python", PACKAGE_SIDE, f"save_{package}", "checkpoint"], folder)
        trust = ["--trust"] * (package == "mace")
        succeed(package, [*FORCEBENCH, "prepare-lammps", "checkpoint", "model.pt", *trust], folder)
        return folder

    return prepare


def lmp(package, folder, ranks, cases):
    for name, case in cases.items():
        (folder / f"{name}.data").write_text(case.data())
    (folder / "in.lammps").write_text("".join(case.script(x) for x, case in cases.items()))
    return run(package, [*on_this_machine(ranks), *FORCEBENCH, "lmp", "-in", "in.lammps"], folder)


def last_step(folder, name, case):
    """As ASE has them, in eV and Å."""
    energy, pressure = (units.kcal / units.mol, 1.01325) if case.units == "real" else (1, 1)
    pressure *= units.bar
    thermo = np.loadtxt(folder / f"{name}.thermo")
    cell = np.diag(thermo[8:11])
    cell[[1, 2, 2], [0, 0, 1]] = thermo[11:]
    table = np.loadtxt(
        (folder / f"{name}.dump").read_text().split("c_s[6]")[-1].split("\n"), ndmin=2
    )
    unseen = np.isin(table[:, 1], case.ignored)
    assert not table[unseen, 5:].any()
    table = table[~unseen]
    symbols = [case.types.split()[int(kind) - 1] for kind in table[:, 1]]
    atoms = Atoms(symbols, table[:, 2:5], cell=cell, pbc=True, info={"name": name})
    return atoms, {
        "energy": thermo[0] * energy,
        "forces": table[:, 5:8] * energy,
        "energies": table[:, 8] * energy,
        "stress": -thermo[2:8][VOIGT] * pressure,
        "summed_stress": table[:, 9:].sum(0)[VOIGT] * pressure / atoms.get_volume(),
    }


def assert_equal_to_the_package(package, folder, ranks, cases, limit):
    done = lmp(package, folder, ranks, cases)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    assert f"on {ranks} procs" in done.stdout
    found = {name: last_step(folder, name, case) for name, case in cases.items()}
    ase.io.write(folder / "frames.traj", [atoms for atoms, _ in found.values()])
    files = ["checkpoint", "frames.traj", "expected.npz"]
    succeed(package, ["python", PACKAGE_SIDE, "evaluate", package, *files], folder)
    expected, errors = np.load(folder / "expected.npz"), {}
    for name, (_, results) in found.items():
        for quantity, value in results.items():
            wanted = expected[f"{name}/{quantity.removeprefix('summed_')}"]
            error = np.abs(value - wanted).max() / max(np.abs(wanted).max(), 1e-4)
            # LAMMPS has its units of pressure to seven digits.
            if not error < (max(limit, 3e-7) if "stress" in quantity else limit):
                errors[name, quantity] = error
    assert not errors


@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_mace_equals_its_calculator(prepared, ranks):
    assert_equal_to_the_package("mace", folder := prepared("mace"), ranks, CASES, 1e-9)
    total, kinetic = np.loadtxt(folder / "nve.energy").T
    assert len(total) >= 40 and np.ptp(total) < 1e-3 * np.ptp(kinetic)


def test_sevennet_0_equals_its_calculator(prepared):
    cases = {name: CASES[name] for name in ("three_tilts", "under_the_cutoff", "slab")}
    assert_equal_to_the_package("sevennet", prepared("sevennet"), 2, cases, 5e-5)


SILICON = f"""units metal
lattice diamond 5.43
region box block 0 2 0 1 0 1
create_box 1 box
create_atoms 1 box
mass 1 28.085
pair_style {STYLE}
pair_coeff * * Si
velocity all create 2000 1 mom yes loop geom
write_dump all custom start.dump id element x y z vx vy vz modify element Si format float %.17g
fix 1 all nve
fix 2 all print 1 "$(etotal:%.17g)" file ours.txt screen no
run 1000
"""


def test_sevennet_0_has_the_drift_of_its_calculator_over_1000_steps(prepared):
    ((folder := prepared("sevennet")) / "in.silicon").write_text(SILICON)
    succeed("sevennet", [*on_this_machine(2), *FORCEBENCH, "lmp", "-in", "in.silicon"], folder)
    files = ["checkpoint", "start.dump", "1000", "theirs.txt"]
    succeed("sevennet", ["python", PACKAGE_SIDE, "integrate", "sevennet", *files], folder)
    ours, theirs = (np.loadtxt(folder / f"{side}.txt")[-1000:] / 16 for side in ("ours", "theirs"))
    drifts = [np.polyfit(np.arange(1000) / 1000, side, 1)[0] for side in (ours, theirs)]
    print(f"eV/atom/ps: drifts {drifts}; eV/atom: ranges {np.ptp(ours)}, {np.ptp(theirs)}")
    # Its float32 total has a last digit of 5e-7 eV an atom.
    assert np.abs(ours - theirs).max() < 1e-5 and abs(drifts[0] - drifts[1]) < 2e-6


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (Case(setup="newton off"), "requires newton pair on"),
        (Case(pair="pair_style mliap unified absent.pt 0"), "forcebench: .*absent.pt"),
        # Only the first rank has atoms, while the second waits for it.
        (
            Case(
                vacuum=40,
                setup="processors * 1 1\nboundary f p p",
                commands="create_atoms 1 single 12 1 1\ncreate_atoms 1 single 12 1 1",
            ),
            "forcebench: the model gives NaN",
        ),
    ],
)
def test_an_error_ends_every_rank_with_its_cause(prepared, case, cause):
    done = lmp("mace", prepared("mace"), 2, {"bad": case})
    assert done.returncode == 1 and re.search(cause, printed := done.stdout + done.stderr)
    assert "Traceback" not in printed
