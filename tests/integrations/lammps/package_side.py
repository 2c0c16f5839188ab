"""Runs in a package's environment: `FUNCTION ARGUMENTS...` calls one of these."""

import sys

import ase.io
import numpy as np
import torch
from ase import units
from ase.md import VelocityVerlet

ELEMENTS = [1, 8, 12, 14, 29]


def save_mace(path):
    from forcebench.integrations.mace.benchmark import UpstreamMACE

    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    sizes = {"channels": 4, "max_l": 2, "correlation": 2, "layers": 3, "radial_hidden": [8]}
    network = UpstreamMACE(ELEMENTS, 3.5, **sizes).network
    network.atomic_energies_fn.atomic_energies -= torch.arange(1.0, 6.0)
    torch.save(network, path)


def save_sevennet(path):
    from shutil import copy

    from sevenn.util import pretrained_name_to_path

    copy(pretrained_name_to_path("7net-0"), path)


def calculator(package, path):
    if package == "sevennet":
        from sevenn.calculator import SevenNetCalculator

        return SevenNetCalculator(path, device="cpu")
    from mace.calculators import MACECalculator

    return MACECalculator(path, device="cpu", default_dtype="float64")


def evaluate(package, path, frames, out):
    own, results = calculator(package, path), {}
    for atoms in ase.io.read(frames, ":"):
        for name in ("energy", "forces", "stress"):
            results[f"{atoms.info['name']}/{name}"] = own.get_property(name, atoms)
        results[f"{atoms.info['name']}/energies"] = own.results["energies"]
    np.savez(out, **results)


def integrate(package, path, dump, steps, out):
    """The total energy at each step of 1 fs, from the state in a dump."""
    atoms = ase.io.read(dump, format="lammps-dump-text")
    atoms.calc = calculator(package, path)
    dynamics = VelocityVerlet(atoms, units.fs)
    np.savetxt(out, [atoms.get_total_energy() for _ in dynamics.irun(int(steps))])


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
