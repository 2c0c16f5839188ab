"""The strategies agree on random cells, elements and batches."""

import numpy as np
import pytest
from ase import Atoms
from hypothesis import given, settings
from hypothesis import strategies as draw
from model_outputs import batch_for, everything
from tiny_models import FAMILIES, slow_for_dpa3, tiny_model
from torch.testing import assert_close

from forcebench import prepare

ELEMENTS = (1, 6, 8, 29, 79)
_SITES = np.indices((2, 2, 2)).reshape(3, -1).T / 2


@draw.composite
def structures(drawn, pbc, fewest=1):
    """Atoms near the sites of a skewed cell of either hand, and moved out of it by whole cells."""
    numbers = drawn(draw.lists(draw.sampled_from(ELEMENTS), min_size=fewest, max_size=8))
    periodic, rng = drawn(pbc), np.random.default_rng(drawn(draw.integers(0, 2**16)))
    cell = np.diag(rng.uniform(2.6, 5, 3) * rng.choice([-1, 1], 3)) + rng.uniform(-0.5, 0.5, (3, 3))
    fractions = rng.permutation(_SITES)[: len(numbers)] + rng.uniform(
        -0.08, 0.08, (len(numbers), 3)
    )
    fractions += rng.integers(-2, 3, fractions.shape) * periodic
    return Atoms(numbers, fractions @ cell, cell=cell, pbc=periodic)


def assert_agree(model, prepared, atoms):
    batch = batch_for(model, atoms)
    expected = everything(prepare(model, "eager", stress=True), batch)
    for fast in prepared:
        for name, value in everything(fast, batch).items():
            scale = max(expected[name].abs().max().item(), 1e-3)  # a lone atom feels no force
            assert_close(value, expected[name], rtol=0, atol=1e-9 * scale)


@pytest.mark.parametrize("name", slow_for_dpa3(FAMILIES))
def test_uncompiled_strategies(name):
    model = tiny_model(name, ELEMENTS)
    prepared = [prepare(model, way, stress=True) for way in ("functional", "custom_op")]
    # PME refuses slabs and wires.
    pbc = draw.booleans() if name == "pme" else draw.tuples(*[draw.booleans()] * 3)

    @settings(max_examples=20, deadline=None, derandomize=True, database=None)
    @given(draw.lists(structures(pbc), min_size=1, max_size=4))
    def agree(atoms):
        assert_agree(model, prepared, atoms)

    agree()


@pytest.mark.parametrize(
    "name",
    [name if name == "schnet" else pytest.param(name, marks=pytest.mark.slow) for name in FAMILIES],
)
def test_compiled_strategies(name):
    """On batches that need few graphs: several structures, each with neighbours."""
    model = tiny_model(name, ELEMENTS, **({"layers": 1} if name == "schnet" else {}))
    prepared = [prepare(model, way, stress=True) for way in ("compile", "custom_op_compile")]
    pbc = draw.just(True) if name == "pme" else draw.tuples(*[draw.booleans()] * 3)

    @settings(max_examples=20, deadline=None, derandomize=True, database=None)
    @given(draw.lists(structures(pbc, fewest=5), min_size=2, max_size=4))
    def agree(atoms):
        assert_agree(model, prepared, atoms)

    agree()
