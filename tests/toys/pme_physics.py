"""PME's errors against known electrostatics. Run this file for the tables in `docs/models.md`."""

import csv
import math
from itertools import combinations, product

import ase.io
import numpy as np
import torch
from ase import Atoms
from ewald import COULOMB, ewald, wave_sum
from model_outputs import evaluate, output_errors
from tiny_structures import public_file

from forcebench.models.pme import PME

SETTINGS = {
    "small": {"cutoff": 5.0, "smearing": 1.1, "nodes": 4, "mesh_spacing": 1.0},
    "reference": {"cutoff": 5.0, "smearing": 1.1, "nodes": 5, "mesh_spacing": 0.5},
    "converged": {"cutoff": 10.0, "smearing": 1.25, "nodes": 10, "mesh_spacing": 0.25},
}
BOLTZMANN = 1.380649e-23 / 1.602176634e-19  # eV/K

# NIST's SPC/E water reference calculations, configuration 1: energies over k_B, in K.
NIST_REAL, NIST_FOURIER, NIST_COULOMB = -5.58889e5, 6.27009e3, -5.87319e5
NIST_ALPHA = 0.28


def pme_outputs(atoms, **settings):
    """PME with the atoms' initial charges, which must be equal within an element."""
    charges = dict(zip(atoms.numbers.tolist(), atoms.get_initial_charges(), strict=True))
    model = PME(list(charges), **settings).double()
    model.load_state_dict({"charges": torch.tensor(list(charges.values()), dtype=torch.float64)})
    return evaluate(model, atoms)


def charged_cells():
    """Triclinic cells of rattled ions, by name."""
    skewed = np.array([[6.1, 0.4, -0.7], [2.3, 5.6, 0.5], [-1.6, 1.9, 6.8]])
    corners = np.array(list(product([0, 0.5], repeat=3)))
    fractions = corners + np.random.default_rng(0).uniform(0, 0.25, (8, 3))

    def ions(symbols, charges, cell):
        places = fractions[: len(charges)]
        return Atoms(symbols, scaled_positions=places, charges=charges, cell=cell, pbc=True)

    return {
        "neutral": ions("Na2MgCl4Ar", [1, 1, 2, -1, -1, -1, -1, 0], skewed),
        "charged": ions("Na3Mg2Cl3", [1, 1, 1, 2, 2, -1, -1, -1], skewed),
        "left_handed": ions("NaCl4", [1, -1, -1, -1, -1], skewed[[1, 0, 2]]),
        "below_cutoff": ions("MgClO", [2, -1, -0.6], 0.45 * skewed),
    }


def ewald_errors(atoms, **settings):
    return output_errors(pme_outputs(atoms, **settings), ewald(atoms))


def madelung_table():
    with public_file("madelung.tsv").open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def madelung_constant(row, **settings):
    """Minus the energy per formula unit in the table's units, from ions 2.5 Å apart."""
    cell, positions = (
        np.array([vector.split() for vector in row[key].split(";")], dtype=float)
        for key in ("cell_rows", "cartesian_positions")
    )
    charges = np.array(row["charges"].split(), dtype=float)
    atoms = Atoms(np.where(charges > 0, 11, 17), positions, charges=charges, cell=cell, pbc=True)
    scale = 2.5 / np.unique(atoms.repeat(2).get_all_distances(mic=True))[1]
    atoms.set_cell(cell * scale, scale_atoms=True)
    energy = pme_outputs(atoms, **settings)["energy"].item()
    return -energy * scale / COULOMB / int(row["formula_units"])


def gromacs_frames():
    """Each frame with GROMACS's outputs. Its `stress` is a virial: half of dE/dstrain, in eV."""
    for atoms in ase.io.read(public_file("torchpme_coulomb_test_frames.xyz"), ":"):
        stress = 2 * atoms.get_stress(voigt=False) / atoms.get_volume()
        energy = np.array([atoms.get_potential_energy()])
        yield atoms, {"energy": energy, "forces": atoms.get_forces(), "stress": stress[None]}


def nist_water():
    atoms = ase.io.read(public_file("nist_spce_cubic1.xyz"), format="xyz")
    atoms.cell, atoms.pbc = [20, 20, 20], True
    atoms.set_initial_charges(np.where(atoms.numbers == 8, -0.8476, 0.4238))
    return atoms


def nist_wave_energies(atoms):
    """In K: the waves with n^2 < 27, which NIST sums, and the rest."""
    n = np.array([n for n in product(range(-10, 11), repeat=3) if any(n)])
    summed = (n**2).sum(1) < 27
    parts = (2 * math.pi / 20 * n[chosen] for chosen in (summed, ~summed))
    return [wave_sum(atoms, NIST_ALPHA, waves)[0] * COULOMB / BOLTZMANN for waves in parts]


def intermolecular_energy(atoms, alpha=0.0, **settings):
    """In K: PME's energy without the pairs inside each three-atom molecule.

    With `alpha`, only their screened part is taken out, and the self term with it. That leaves
    Ewald's real-space sum between molecules and his sum over waves.
    """
    charges = atoms.get_initial_charges()
    excluded = -alpha / math.sqrt(math.pi) * charges @ charges
    for first in range(0, len(atoms), 3):
        for i, j in combinations(range(first, first + 3), 2):
            distance = atoms.get_distance(i, j, mic=True)
            excluded += charges[i] * charges[j] * math.erfc(alpha * distance) / distance
    return (pme_outputs(atoms, **settings)["energy"].item() - COULOMB * excluded) / BOLTZMANN


def worst_errors(settings):
    cases = {
        "Ewald": [ewald_errors(atoms, **settings) for atoms in charged_cells().values()],
        "GROMACS": [output_errors(pme_outputs(a, **settings), out) for a, out in gromacs_frames()],
    }
    worst = {
        f"{source}, {quantity}": max(errors[quantity] for errors in found)
        for source, found in cases.items()
        for quantity in found[0]
    }
    worst["Madelung constants"] = max(
        abs(madelung_constant(row, **settings) / float(row["recomputed"]) - 1)
        for row in madelung_table()
    )
    worst["NIST, energy"] = abs(intermolecular_energy(nist_water(), **settings) / NIST_COULOMB - 1)
    return worst


if __name__ == "__main__":
    columns = [worst_errors(settings) for settings in SETTINGS.values()]
    print("| against |", " | ".join(SETTINGS), "|")
    for name in columns[0]:
        print(f"| {name} |", " | ".join(f"{column[name]:.1e}" for column in columns), "|")
