"""Tensors are compared by value, in a few ops however many there are."""

from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from forcebench.guard import ModelGuard


class Mixed(nn.Module):
    def __init__(self, copies=1):
        super().__init__()
        for n in range(copies):
            for name, value in {
                "single": torch.tensor([1.0, torch.nan, 3.0]),
                "double": torch.ones((), dtype=torch.float64),
                "half": torch.ones(3, dtype=torch.bfloat16),
                "complex": torch.ones(2, dtype=torch.complex128),
                "mask": torch.ones(5, dtype=torch.bool),
                "whole": torch.arange(1, 7).view(2, 3).T,
                "expanded": torch.ones(2, 1).expand(2, 4),
                "empty": torch.ones(0, 3),
            }.items():
                self.register_buffer(f"{name}{n}", value)
        self.weight = nn.Parameter(torch.ones(2))


class Ops(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.append(func.overloadpacket.__name__)
        return func(*args, **(kwargs or {}))


def test_a_write_through_data_to_any_last_entry_is_noticed():
    model = Mixed()
    model.large = nn.Buffer(torch.ones(100_000))
    for name, x in model.state_dict(keep_vars=True).items():
        guard = ModelGuard(model).remember()
        assert guard.holds()
        if x.numel():
            x.data[(-1,) * x.ndim] = 0
            assert not guard.holds(), name


def test_many_tensors_take_one_comparison_and_few_ops():
    guard = ModelGuard(Mixed(copies=20)).remember(by_identity=True)
    with Ops() as ops:
        assert guard.holds()
    assert ops.names.count("equal") == 1 and len(ops.names) < 20
    assert set(ops.names) <= {"cat", "view", "detach", "equal"}  # of which only the last waits


@pytest.mark.parametrize("by_identity", [False, True])
def test_values_are_followed_into_other_memory(by_identity):
    guard = ModelGuard(model := Mixed()).remember(by_identity=by_identity)
    model.weight.data = model.weight.data.clone()
    assert guard.holds()
    model.weight = nn.Parameter(model.weight.data.clone())
    assert guard.holds() != by_identity
    model.weight.data[0] = 2
    assert not guard.holds()


def test_the_same_bits_in_another_shape_or_order_are_a_change():
    for change in (torch.t, torch.flatten, lambda x: x.view(torch.int32)):
        model = Mixed()
        model.square = nn.Buffer(torch.arange(4.0).view(2, 2))
        guard = ModelGuard(model).remember()
        model.square = change(model.square)
        assert not guard.holds()


def test_the_first_call_of_a_copied_script_is_no_change():
    guard = ModelGuard(model := nn.Sequential(deepcopy(torch.jit.script(nn.Linear(1, 1)))))
    model(torch.ones(1))
    assert guard.tensors()


def test_only_the_picked_values_count():
    guard = ModelGuard(model := Mixed()).remember(lambda path, _: path != "weight", True)
    model.weight.data.mul_(2)
    assert guard.holds()
    model.weight.data = model.weight.data.double()
    assert not guard.holds()
