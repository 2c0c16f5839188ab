"""Schedules and groups, with no renderer. `interpreted_schedules.py` checks what they compute."""

import pytest
import torch
from toy_kernels import MESSAGES, message_inputs, messages

from forcebench.kernels import gpu, groups
from forcebench.kernels.expression import LEAVES
from forcebench.kernels.program import derivative
from forcebench.kernels.schedule import Kind, layouts, passes
from forcebench.models.mace import TensorConvolution


def test_passes_follow_the_rows_that_outputs_are_added_to():
    found = layouts(derivative(MESSAGES, (0, 1, 2), (0,)))
    assert found == ((Kind.GROUPED, (1,), (0,)), (Kind.OWN, (-1,), (1, 2)))


@pytest.mark.parametrize("most", [None, 24])
def test_each_store_is_in_one_pass_that_fits_and_holds_all_it_needs(most):
    program = derivative(TensorConvolution(1, 2).program, (0, 1, 2), (0, 1, 2))
    found = [one for layout in layouts(program) for one in passes(program, layout, most)]
    assert (len(found) > 2) == bool(most)
    assert all(one.values <= most or len(one.targets) == 1 for one in found if most)
    sweeps = [sweep for one in found for sweep in one.sweeps]
    assert sorted(store for sweep in sweeps for store in sweep.stores) == sorted(program.stores)
    for sweep in sweeps:
        known = set()
        for number in sweep.nodes:
            operation, *arguments = program.nodes[number]
            assert operation in LEAVES or known.issuperset(arguments)
            known.add(number)
        assert known.issuperset(number for _, number in sweep.stores)


def test_groups_keep_the_order_of_their_items():
    index = groups.checked(torch.tensor([2, 0, 2, 3, 0]), 5)
    found = [x.tolist() for x in groups.groups(index, 5)]
    assert found == [[0, 0, 2, 2, 3], [1, 4, 0, 2, 3], [0, 2, 2, 4, 5, 5]]
    for operation, given in (("checked", index.long()), ("groups", index)):
        torch.library.opcheck(getattr(torch.ops.forcebench, operation).default, (given, 5))


def test_an_index_is_sorted_once_until_it_changes_or_a_capture_begins(monkeypatch):
    sorts, sort = [], groups._GROUPS
    monkeypatch.setattr(groups, "_GROUPS", lambda *given: sorts.append(1) or sort(*given))
    monkeypatch.setattr(gpu, "serves", lambda tensor: True)
    monkeypatch.setattr(gpu, "launch", lambda *given: [y.zero_() for y in given[-1]])
    inputs = [x.clone() for x in message_inputs()]

    def sorts_of_a_step():
        sorts.clear()
        (messages(*inputs) + messages(*inputs)).sum().backward()
        return len(sorts)

    assert [sorts_of_a_step(), sorts_of_a_step()] == [2, 0]
    inputs[-1][0] = 1
    assert sorts_of_a_step() == 1
    with groups.shared_within_capture():
        assert sorts_of_a_step() == 2
    assert sorts_of_a_step() == 2
