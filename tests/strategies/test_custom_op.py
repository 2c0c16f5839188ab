"""Each model's kernels against its plain form, on the same weights."""

import pytest
import torch
from ase import Atoms
from model_outputs import assert_same_outputs, batch_for, everything
from tiny_models import FAMILIES, MODELS, slow_for_dpa3, tiny_model
from tiny_structures import crystal, molecule, other_crystal
from torch.autograd import gradgradcheck
from torch.utils._python_dispatch import TorchDispatchMode
from toy_potential import Toy

from forcebench import prepare
from forcebench.errors import Unsupported
from forcebench.kernels.fusable import with_kernels


@pytest.mark.parametrize("name", slow_for_dpa3(MODELS, but="dpa3"))
def test_equals_eager_on_mixed_batches_and_without_edges(name):
    model = tiny_model(name)
    apart = Atoms("OH", [[0, 0, 0], [9, 1, 2]])
    for atoms in ([molecule(), crystal(), Atoms("C"), other_crystal()], apart, Atoms("O")):
        batch = batch_for(model, atoms)
        ways = (prepare(model, way, stress=True) for way in ("custom_op", "eager"))
        assert_same_outputs(*(everything(fast, batch) for fast in ways))


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.by_op = {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "forcebench":
            self.by_op[func] = args
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", FAMILIES)
def test_kernels_run_only_for_the_prepared_model(name):
    model = tiny_model(name)
    batch = batch_for(model, crystal())
    with Calls() as native:
        prepare(model, "custom_op")(batch)
    with Calls() as plain:
        model(batch)
    assert torch.ops.forcebench.kernel.default in native.by_op
    assert not plain.by_op


@pytest.mark.parametrize("name", slow_for_dpa3(FAMILIES))
def test_energy_on_kernels_passes_gradgradcheck(name):
    model = tiny_model(name).requires_grad_(False)
    batch = batch_for(model, crystal()).indexed(model)
    fused = with_kernels(model)
    assert gradgradcheck(lambda x: fused(batch.moved(x)), [batch.positions.requires_grad_()])


def test_a_model_without_kernels_is_refused():
    with pytest.raises(Unsupported, match="no module with a native kernel"):
        prepare(Toy(), "custom_op")
