"""Checkpointing, batched Hessians and losses that miss a weight, as under eager."""

import pytest
import torch
from model_outputs import assert_same_outputs, batch_for
from pair_network import PairNetwork, assert_as_eager, results
from tiny_models import FAMILIES, slow_for_dpa3, tiny_model
from tiny_structures import crystal, molecule
from torch.utils.checkpoint import checkpoint

from forcebench import prepare
from forcebench.errors import InputError, Unsupported
from forcebench.kernels.fusable import with_kernels
from forcebench.models.layers import Activation, FilterConvolution


@pytest.mark.parametrize("strategy", ["custom_op", "custom_op_compile"])
def test_a_recomputation_runs_the_same_kernels(strategy):
    class Recomputing(PairNetwork):
        def pair(self, distances, batch):
            return checkpoint(self.net, distances[:, None], use_reentrant=False)[:, 0]

    assert_as_eager(prepare(model := Recomputing(), strategy), model)


def test_a_hook_under_custom_op_knows_its_module():
    model = PairNetwork()
    gains = {model.net: 2.0, model.net[1]: 3.0}
    for module in gains:
        module.register_forward_hook(lambda module, inputs, output: gains[module] * output)
    assert_as_eager(prepare(model, "custom_op"), model)


def test_a_kernel_follows_its_module_s_attributes():
    fast = prepare(model := PairNetwork(), "custom_op")
    assert_as_eager(fast, model)
    model.net[1].forms = Activation("sigmoid").forms
    assert_as_eager(fast, model)


def test_a_loss_leaves_none_where_eager_does():
    fast = prepare(model := PairNetwork(), "compile")
    assert "shift" not in results(fast, batch_for(model, crystal()))
    for output in ("forces", "energy"):
        assert_as_eager(fast, model, output=output)


@pytest.mark.parametrize("name", slow_for_dpa3(FAMILIES))
def test_kernels_leave_none_where_eager_does(name):
    batch = batch_for(model := tiny_model(name), crystal())
    found, expected = (results(prepare(model, way), batch) for way in ("custom_op", "eager"))
    assert found.keys() == expected.keys()


@pytest.mark.parametrize(
    ("name", "strategy"), [*((name, "custom_op") for name in FAMILIES), (None, "compile")]
)
def test_batched_hessians(name, strategy):
    model = tiny_model(name) if name else PairNetwork()
    batch = batch_for(model, crystal())

    def hessians(way):
        positions = batch.positions.clone().requires_grad_()
        forces = prepare(model, way)(batch.moved(positions))["forces"]
        rows = torch.eye(forces.numel(), dtype=forces.dtype).unflatten(1, forces.shape)

        def product(vector, **options):
            return torch.autograd.grad(forces, positions, vector, retain_graph=True, **options)[0]

        return {"vmap": torch.vmap(product)(rows), "batched": product(rows, is_grads_batched=True)}

    assert_same_outputs(hessians(strategy), hessians("eager"))


@pytest.mark.parametrize("strategy", ["custom_op", "compile"])
def test_forward_mode_is_refused(strategy):
    batch = batch_for(model := PairNetwork(), molecule())
    with torch.autograd.forward_ad.dual_level(), pytest.raises(Unsupported, match="forward mode"):
        dual = torch.autograd.forward_ad.make_dual(batch.positions, batch.positions)
        prepare(model, strategy)(batch.moved(dual))


def test_a_kernel_refuses_rows_that_its_indices_do_not_match():
    x, filters, index = torch.ones(5, 1, 3), torch.ones(9, 1, 3), torch.arange(7) % 5
    with pytest.raises(InputError, match=r"shape \(7, 1, 3\), but .* shape \(9, 1, 3\)"):
        with_kernels(FilterConvolution())(x, filters, torch.ones(9), index, index)
