"""What PME keeps only approximately gets better at the rate that its theory gives."""

import math
from itertools import pairwise

import pytest
from ase import Atoms
from ewald import COULOMB
from model_outputs import output_errors
from pme_physics import SETTINGS, charged_cells, ewald_errors, pme_outputs
from rearrangements import REARRANGEMENTS
from tiny_models import tiny_model


def assert_falls(errors, factor):
    for coarse, fine in pairwise(errors):
        for quantity in coarse:
            assert fine[quantity] < coarse[quantity] / factor, errors


@pytest.mark.parametrize("rearrangement", REARRANGEMENTS)
def test_symmetries_improve_with_a_finer_mesh(rearrangement):
    models = [tiny_model("pme", nodes=6, mesh_spacing=spacing) for spacing in (0.88, 0.44, 0.22)]
    # Forces converge as spacing^(nodes - 1): 32 times a halving, less what rounding the mesh costs.
    assert_falls([output_errors(*rearrangement(model)) for model in models], 8)


@pytest.mark.parametrize("rearrangement", REARRANGEMENTS)
def test_symmetries_reach_rounding_on_a_converged_mesh(rearrangement):
    errors = output_errors(*rearrangement(tiny_model("pme", nodes=12, mesh_spacing=0.16)))
    assert max(errors.values()) < 1e-9, errors


@pytest.mark.parametrize("nodes", [3, 4, 5, 6])
def test_the_error_falls_with_the_order_of_the_splines(nodes):
    atoms, settings = charged_cells()["charged"], SETTINGS["converged"] | {"nodes": nodes}
    errors = [ewald_errors(atoms, **settings | {"mesh_spacing": h}) for h in (0.64, 0.16)]
    assert_falls(errors, 4 ** (nodes - 1) / 2)


def test_every_further_node_helps():
    atoms, settings = charged_cells()["charged"], SETTINGS["converged"] | {"mesh_spacing": 0.5}
    errors = [ewald_errors(atoms, **settings | {"nodes": n})["forces"] for n in range(3, 13)]
    assert all(fine < coarse / 2 for coarse, fine in pairwise(errors)), errors


@pytest.mark.parametrize("cutoff", [3.0, 4.0, 5.0])
def test_the_jump_at_the_cutoff_is_the_screened_pair_energy(cutoff):
    def energy(distance):
        positions = [[0, 0, 0], [distance, 0, 0]]
        atoms = Atoms("NaCl", positions, charges=[1, -1], cell=[12, 7, 7], pbc=True)
        return pme_outputs(atoms, cutoff=cutoff, smearing=1.1)["energy"].item()

    expected = COULOMB * math.erfc(cutoff / (math.sqrt(2) * 1.1)) / cutoff
    assert energy(cutoff + 1e-11) - energy(cutoff - 1e-11) == pytest.approx(expected, rel=1e-5)
