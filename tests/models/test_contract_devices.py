"""No model makes a tensor on another device than its input's. Shown without a GPU."""

import pytest
import torch
from model_outputs import batch_for
from tiny_models import MODELS, tiny_model
from tiny_structures import crystal, molecule
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from forcebench import prepare
from forcebench.kernels.fusable import with_kernels


class OnlyOn(TorchDispatchMode):
    def __init__(self, device):
        super().__init__()
        self.device = device

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        for x in tree_leaves((args, kwargs, result)):
            if isinstance(x, torch.Tensor) and x.ndim:
                assert x.device.type == self.device, f"{func} meets a tensor on {x.device}"
        return result


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_a_training_step_stays_on_its_device(name, native):
    model = tiny_model(name)
    batch = batch_for(model, [molecule(), crystal()]).indexed(model).to("meta")
    model.to("meta")
    fast = prepare(with_kernels(model) if native else model, "eager", stress=True)
    with OnlyOn("meta"):
        sum(value.square().sum() for value in fast(batch).values()).backward()


@pytest.mark.parametrize("name", MODELS)
def test_a_topology_does_not_use_the_default_device(name):
    model = tiny_model(name)
    batch = batch_for(model, [molecule(), crystal()])
    with torch.device("meta"), OnlyOn("cpu"):
        batch.indexed(model)


def test_a_stray_tensor_is_noticed():
    with OnlyOn("meta"), pytest.raises(AssertionError, match="on cpu"):
        torch.ones(3, device="meta")[torch.arange(2)]
