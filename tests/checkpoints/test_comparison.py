"""Our models against upstream's stored results."""

import numpy as np
import pytest
import torch

from forcebench import Batch, prepare
from forcebench.checkpoints.comparison import against_upstream
from forcebench.models.pme import PME

ONE_OF_EACH = ["tensornet_small", "schnet_small", "deepmd_small", "dpa3_dynamic", "mace_mp_0b"]


def test_our_model_equals_upstream(stored, learned):
    checkpoint = stored(learned)
    assert {frame.pbc.sum() for frame in checkpoint.frames} == {0, 2, 3}
    errors = against_upstream(checkpoint).errors
    print({name: f"{error:.0e}" for name, error in errors.items()})  # for docs/upstream.md
    assert errors.keys() == {"energy", "forces", "stress", "gradients"}
    assert all(error < 1e-9 for error in errors.values()), errors


@pytest.mark.parametrize("name", ["tensornet_large", "schnet_large", "mace_mp_0b2"])
def test_keeping_only_the_elements_in_use_changes_nothing(stored, name):
    errors = against_upstream(stored(name), elements=[8, 1, 6]).errors
    assert all(error < 1e-9 for error in errors.values()), errors


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_change_of_one_part_in_a_million_to_the_weights_shows(stored, name):
    checkpoint = stored(name)
    for parameter in checkpoint.gradients:
        checkpoint.arrays[parameter] = checkpoint.arrays[parameter] * (1 + 1e-6)
    errors = against_upstream(checkpoint).errors
    assert all(error > 1e-9 for error in errors.values()), errors


def test_a_gradient_that_we_lack_shows(stored):
    checkpoint = stored("schnet_small")
    checkpoint.gradients["unmapped.weight"] = np.ones(3)
    assert against_upstream(checkpoint).errors["gradients"] == 1


def test_converged_pme_equals_torch_pme(stored, float64):
    """With another splitting than the fixture's, so that only the converged sums can agree."""
    fixture = stored("pme")
    model = PME(fixture.settings["elements"], cutoff=8.0, smearing=1.1, nodes=10, mesh_spacing=0.15)
    model.charges.data = torch.tensor(fixture.settings["charges"])
    with torch.no_grad():
        ours = prepare(model, "eager", stress=True)(Batch.from_atoms(fixture.frames, model.cutoff))
    for name in ("energy", "forces", "stress"):
        theirs = fixture.results[name]
        error = np.abs(ours[name].numpy() - theirs).max() / np.abs(theirs).max()
        print(name, f"{error:.0e}")
        assert error < 1e-9, name
