import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from toy_kernels import (
    MESSAGES,
    PAIR_ENERGY,
    assert_same_through_second_order,
    message_inputs,
    messages,
    pair_energy,
    pair_inputs,
    plain_messages,
    plain_pair_energy,
    through_second_order,
)

from forcebench.errors import Unsupported
from forcebench.kernels import cpu
from forcebench.kernels.op import run
from forcebench.kernels.program import OWN_ROW, Formula
from forcebench.models.layers import FilterConvolution

DTYPES = [torch.float32, torch.float64]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("channels", [1, 5, 32, 37])
def test_any_channel_count_equals_plain_torch(channels, dtype):
    inputs = message_inputs(channels=channels, dtype=dtype)
    assert_same_through_second_order(messages, plain_messages, inputs)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("edges", [0, 1, 32, 37])
def test_any_item_count_equals_plain_torch(edges, dtype):
    inputs = message_inputs(edges=edges, dtype=dtype)
    assert_same_through_second_order(messages, plain_messages, inputs)
    inputs = pair_inputs(edges=edges, dtype=dtype)
    assert_same_through_second_order(pair_energy, plain_pair_energy, inputs)


def test_threads_that_add_into_one_row_are_right_and_repeatable(three_threads):
    for native, plain, inputs in (
        (messages, plain_messages, message_inputs(atoms=50, edges=20_000)),
        (pair_energy, plain_pair_energy, pair_inputs(atoms=50, edges=40_000)),
    ):
        assert_same_through_second_order(native, plain, inputs)
        once, again = (through_second_order(native, inputs) for _ in range(2))
        assert all(map(torch.equal, once, again))


def test_threads_that_own_their_rows_are_right_and_repeatable(three_threads, monkeypatch):
    chosen, choose = [], cpu.grouped_outputs
    monkeypatch.setattr(cpu, "grouped_outputs", lambda *x: chosen.append(choose(*x)) or chosen[-1])
    *_, first, second = inputs = message_inputs(atoms=9000, edges=20_000)
    assert_same_through_second_order(messages, plain_messages, inputs)
    both_ways, envelope = FilterConvolution((2,)), inputs[2][:, 0].detach().requires_grad_()
    inputs = (*inputs[:2], envelope, first, second)
    assert_same_through_second_order(both_ways.native, both_ways.plain, inputs)
    once, again = (through_second_order(both_ways.native, inputs) for _ in range(2))
    assert all(map(torch.equal, once, again)) and all(chosen)


@pytest.mark.parametrize("check", [gradcheck, gradgradcheck])
def test_derivatives_equal_finite_differences(check):
    assert check(messages, message_inputs())
    assert check(pair_energy, pair_inputs())


def test_tensors_whose_memory_is_not_their_values_still_go_through_the_dispatcher():
    x, *others = (each.detach() for each in message_inputs())
    negated = torch.complex(x, x).conj().imag
    assert negated.is_neg()
    torch.testing.assert_close(messages(negated, *others), plain_messages(-x, *others))
    zeros = torch._efficientzerotensor(x.shape, dtype=x.dtype)  # as the derivative of sign gives
    torch.testing.assert_close(messages(zeros, *others), plain_messages(0 * x, *others))


def test_opcheck():
    kernel = torch.ops.forcebench.kernel.default
    *values, receiver, sender = message_inputs()
    messages(*values, receiver, sender)
    torch.library.opcheck(kernel, (MESSAGES.key, values, [receiver, sender], [7, 4], 5))
    positions, first, second = pair_inputs()
    pair_energy(positions, first, second)
    torch.library.opcheck(kernel, (PAIR_ENERGY.key, [positions], [first, second], [37, 5], 1))


def test_strided_inputs_are_read_correctly():
    features, weight, envelope, receiver, sender = message_inputs(edges=14)
    strided = (features.mT.contiguous().mT, *(x[::2] for x in (weight, envelope, receiver, sender)))
    torch.testing.assert_close(messages(*strided), plain_messages(*strided))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("name", "reach"), [("exp", 50), ("sigmoid", 50), ("tanh", 50), ("erfc", 2), ("erfc", 7)]
)
def test_functions_are_accurate_to_rounding(name, reach, dtype):
    formula = Formula()
    value = getattr(formula.input(1, channelled=False)[OWN_ROW][0], name)()
    formula.add(formula.output(1, channelled=False), OWN_ROW, value)
    x = torch.linspace(-reach, reach, 4001, dtype=dtype)[:, None]
    x = torch.cat([x, x * 1e-6])
    (found,) = run(formula.program(), [x], [], [len(x)])
    # erfc's tail magnifies the rounding of x^2.
    ulps = 4 + (reach**2 if name == "erfc" else 0)
    expected = getattr(torch, name)(x.double())
    torch.testing.assert_close(found.double(), expected, rtol=ulps * torch.finfo(dtype).eps, atol=0)


def test_nan_is_passed_on():
    features, weight, *rest = message_inputs()
    assert messages(features, weight * torch.nan, *rest).isnan().any()


@pytest.mark.parametrize("outside", [-1, 4, 2**63 - 1])
def test_an_index_outside_its_tensor_is_refused(outside):
    *others, sender = message_inputs()
    sender[3] = outside
    with pytest.raises(IndexError, match="outside its tensor"):
        messages(*others, sender)


def test_wrong_shapes_and_dtypes_are_refused():
    features, weight, envelope, receiver, sender = message_inputs()
    with pytest.raises(ValueError, match="kernel input 1"):
        messages(features, weight[:, :, :4], envelope, receiver, sender)
    with pytest.raises(ValueError, match="kernel input 2"):
        messages(features, weight, envelope.float(), receiver, sender)
    with pytest.raises(ValueError, match="kernel index 1"):
        messages(features, weight, envelope, receiver, sender.int())
    with pytest.raises(IndexError):
        messages(features, weight[:6], envelope, receiver, sender)
    with pytest.raises(Unsupported, match="float32 or float64"):
        messages(*message_inputs(dtype=torch.bfloat16))


def test_forward_mode_is_refused_instead_of_giving_zeros():
    positions, first, second = pair_inputs()
    with pytest.raises(Unsupported, match="forward mode"):
        torch.func.jvp(lambda x: pair_energy(x, first, second), (positions,), (positions,))
    with torch.autograd.forward_ad.dual_level(), pytest.raises(Unsupported, match="forward mode"):
        pair_energy(torch.autograd.forward_ad.make_dual(positions, positions), first, second)
