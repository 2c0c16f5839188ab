"""A step on fake CUDA tensors: nothing in it makes the host wait for the device."""

import pytest
import torch
from model_outputs import batch_for
from tiny_models import FAMILIES, slow_for_dpa3, tiny_model
from tiny_structures import crystal, molecule
from toy_kernels import message_inputs, messages

from devtools.fake_cuda import FakeCuda
from forcebench import prepare
from forcebench.compiler.inputs import Inputs
from forcebench.core.padding import Buckets, Padding

pytest.importorskip("triton")


@pytest.mark.parametrize("name", slow_for_dpa3(FAMILIES))
def test_no_step_waits_for_the_host_nor_does_its_padding(name):
    model = tiny_model("mace_density" if name == "mace" else name)
    fast = prepare(model, "custom_op", stress=True)
    batch = batch_for(model, [molecule(), crystal()]).indexed(model)
    with (fake := FakeCuda()).following():
        padding = Padding(batch, Buckets().holding(batch), model.cutoff)
        sum(x.square().sum() for x in padding.cut(fast(padding.at(batch))).values()).backward()
    assert fake.launches["ours"] > 5
    assert not fake.waits


@pytest.mark.parametrize(
    "wait",
    [
        *(torch.Tensor.nonzero, torch.Tensor.tolist, torch.Tensor.unique),
        lambda x: bool(x.any()),
        lambda x: x[x > 0],
        lambda x: x.new_tensor([1.0, 2.0]),
    ],
)
def test_a_wait_is_noticed(wait):
    x = torch.ones(3)
    with (fake := FakeCuda()).following():
        wait(x)
    assert len(fake.waits) == 1


def test_launches_have_the_known_answer():
    inputs = message_inputs()
    with (fake := FakeCuda()).following():
        messages(*inputs) + messages(*inputs)
    # Two indices are checked in two launches each, one is grouped in three, and there is the sum.
    assert fake.launches == {"ours": 4, "other": 8}


@pytest.mark.slow
def test_a_compiled_step_launches_less():
    model = tiny_model("schnet").float()
    batch = batch_for(model, crystal()).to(torch.float32).indexed(model)
    with (plain := FakeCuda()).following():
        prepare(model, "custom_op")(batch)["forces"].square().sum().backward()
    (compiled := FakeCuda()).compiled(Inputs.gather(model, batch, kernels=True))
    assert 0 < compiled.launches["other"] < plain.launches["other"] / 2
