"""Every kind of pass and tile against the plain formula. `test_gpu.py` interprets this file."""

import pytest
import torch
from toy_kernels import (
    assert_same_through_second_order,
    message_inputs,
    messages,
    pair_energy,
    pair_inputs,
    plain_messages,
    plain_pair_energy,
)

from forcebench.kernels import gpu, triton_source
from forcebench.kernels.op import run
from forcebench.kernels.program import OWN_ROW, Formula
from forcebench.kernels.schedule import piece_length
from forcebench.kernels.tiles import Tile, tile_for


@pytest.fixture(autouse=True)
def real_pieces_and_nan_in_unwritten_memory(monkeypatch):
    empty = torch.Tensor.new_empty

    def poisoned(x, *shape, **options):
        made = empty(x, *shape, **options)
        return made.fill_(torch.nan) if made.is_floating_point() else made

    monkeypatch.setattr(torch.Tensor, "new_empty", poisoned)
    monkeypatch.setattr(gpu, "kernel_for", gpu.Kernel)
    monkeypatch.setattr(gpu, "piece_length", piece_length)


def values(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [
        torch.randn(x, generator=generator, dtype=torch.float64).requires_grad_() for x in shapes
    ]


def test_the_tile_of_a_real_device(monkeypatch):
    monkeypatch.setattr(gpu, "tile_for", tile_for)
    inputs = message_inputs(atoms=2, edges=13, channels=132, dtype=torch.float32)
    assert_same_through_second_order(messages, plain_messages, inputs)
    assert_same_through_second_order(pair_energy, plain_pair_energy, pair_inputs(3, 37))


@pytest.mark.parametrize("sizes", [[0, 150, 0, 1], [3, 4, 5, 7, 8, 9, 0], [0, 0, 12]])
def test_uneven_groups(sizes):
    """Pieces have 4 items here, so the longest group has more tails than are added at once."""
    *others, _, sender = message_inputs(atoms=len(sizes), edges=sum(sizes))
    receiver = torch.repeat_interleave(torch.tensor(sizes))[torch.randperm(sum(sizes))]
    assert_same_through_second_order(messages, plain_messages, [*others, receiver, sender])
    inputs = [pair_inputs(len(sizes))[0], receiver, sender]
    assert_same_through_second_order(pair_energy, plain_pair_energy, inputs)


@pytest.mark.parametrize("tile", [Tile(1, 8, 1), Tile(2, 4, 1)])
def test_split_passes_wide_offsets_and_several_tiles_in_an_instance(tile, monkeypatch):
    monkeypatch.setattr(gpu, "tile_for", lambda *_: tile)
    monkeypatch.setattr(triton_source, "most_values", lambda *_: 1)
    monkeypatch.setattr(gpu, "_LARGEST_NARROW", 0)
    monkeypatch.setattr(gpu, "_SHORTEST_GRID", 1)
    monkeypatch.setattr(gpu, "_LONGEST_SPAN", 2)
    assert_same_through_second_order(messages, plain_messages, message_inputs(atoms=2, edges=11))


def test_outputs_with_own_rows_gaps_sums_over_channels_and_unequal_rows():
    formula = Formula()
    first, second = formula.index(), formula.index()
    x = formula.input(3)
    mixed, summed, longer = formula.output(2), formula.output(1, False), formula.output(1, False)
    formula.add(mixed, OWN_ROW, [x[first][0] * x[OWN_ROW][1], 0])
    formula.add(mixed, second, [1, x[second][0].tanh()])
    formula.add(summed, first, x[OWN_ROW][0] * x[second][1])
    formula.add(longer, first, x[first][1])
    program = formula.program()

    def native(x, first, second):
        return torch.cat([y.flatten() for y in run(program, [x], [first, second], [21, 3, 5])])

    def plain(x, first, second):
        own, zeros = x[:19], x.new_zeros
        mixed = zeros(21, 2, 5)
        mixed[:19, 0] = x[first, 0] * own[:, 1]
        mixed = mixed.index_add(0, second, torch.stack([zeros(19, 5) + 1, x[second, 0].tanh()], 1))
        summed = zeros(3).index_add(0, first, (own[:, 0] * x[second, 1]).sum(1))
        longer = zeros(5).index_add(0, first, x[first, 1].sum(1))
        return torch.cat([mixed.flatten(), summed, longer])

    inputs = [*values((20, 3, 5)), torch.arange(19) % 2 * 2, torch.arange(19) // 17]
    assert_same_through_second_order(native, plain, inputs)


@pytest.mark.parametrize("scatter", [True, False])
def test_stencils_atomically_and_in_groups(scatter, monkeypatch):
    monkeypatch.setattr(gpu, "scatters", lambda: scatter)
    formula = Formula()
    stencil, x, mesh = formula.stencil(3), formula.input(3, False), formula.output(1, False)
    for row, value in zip(stencil, x[OWN_ROW], strict=True):
        formula.add(mesh, row, value * value)

    def native(x, stencil):
        return run(formula.program(), [x], [stencil], [6])[0][:, 0]

    def plain(x, stencil):
        return x.new_zeros(6).index_add(0, stencil.flatten(), x.flatten().square())

    inputs = [*values((14, 3)), torch.arange(42).view(14, 3) ** 2 % 5]
    assert_same_through_second_order(native, plain, inputs)


@pytest.mark.parametrize("which", [-1, -2])
@pytest.mark.parametrize("outside", [-1, 4, 2**32 + 1])
def test_an_index_outside_its_tensor_stops_the_call_before_any_kernel(which, outside, monkeypatch):
    inputs = message_inputs()
    messages(*inputs)
    inputs[which][3] = outside
    monkeypatch.delattr(gpu, "kernel_for")
    with pytest.raises(RuntimeError, match="out of bounds"):
        messages(*inputs)
