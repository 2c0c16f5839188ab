"""The one custom op that runs every program, and whose backward calls itself."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from forcebench._torch.batching import one_cotangent_at_a_time
from forcebench._torch.deferring import version_of
from forcebench._torch.dispatch import below_autograd, is_awaited
from forcebench._torch.labels import labelled
from forcebench.errors import InputError
from forcebench.kernels import cpu, gpu
from forcebench.kernels.lookup import TERMS, Lookup, reading_a_table
from forcebench.kernels.program import OWN_ROW, Operand, Program, derivative
from forcebench.kernels.registry import register

# An op's arguments cannot hold a program, so it gets the program's content hash.
_PROGRAMS: dict[str, Program] = {}


def run(
    program: Program,
    inputs: Sequence[Tensor | Lookup],
    indices: Sequence[Tensor],
    rows: Sequence[int],
) -> list[Tensor]:
    """The program's outputs, with `rows` rows each.

    There is one item per row of the indices or, without any, per row of the first input.
    """
    tensors, offsets = list[Tensor](), list[Tensor]()
    for slot, x in enumerate(inputs):
        if isinstance(x, Lookup):
            program = reading_a_table(program, slot, TERMS[x.table.dtype])
            indices = [*indices, x.piece]
            offsets.append(x.offset)
            x = x.table.unflatten(1, (program.inputs[slot].components, -1))
        tensors.append(x)
    tensors += offsets
    shapes = [x.shape for x, kind in zip(tensors, program.inputs, strict=True) if kind.channelled]
    channels = int(shapes[0][-1]) if shapes else 1
    return _call(program, tensors, indices, [(indices or tensors)[0].shape[0], *rows], channels)


def _call(
    program: Program,
    inputs: Sequence[Tensor],
    indices: Sequence[Tensor],
    sizes: list[int],
    channels: int,
) -> list[Tensor]:
    _PROGRAMS.setdefault(program.key, program)
    guides = gpu.guides(program, inputs, indices, sizes[1:]) if gpu.serves(inputs[0]) else []
    # Made contiguous out here too, where a compiler can fuse the copy with its neighbours.
    inputs = [x.contiguous() for x in inputs]
    outputs = kernel(program.key, inputs, [*indices, *guides], sizes, channels)
    if program.repeatable and outputs[0].requires_grad:
        again = partial(_call, program, indices=indices, sizes=sizes, channels=channels)
        origin = Origin(tuple(inputs), again)
        for slot, y in enumerate(outputs):
            if not program.summed[slot]:  # a sum is small and may live long
                origin.mark(y, slot)
    return outputs


class Origin(NamedTuple):
    """`again(inputs)` makes some tensors once more."""

    inputs: tuple[Tensor, ...]
    again: Callable[[Sequence[Tensor]], list[Tensor]]

    def mark(self, tensor: Tensor, slot: int) -> None:
        vars(tensor)["_origin"] = self, slot, version_of(tensor)


def origin_of(tensors: Sequence[Tensor]) -> Origin | None:
    """If they are outputs of one call of a `repeatable` program, and unchanged since."""
    marks = [vars(x).get("_origin", (None, None, None)) for x in tensors]
    origins, slots, versions = zip(*marks, strict=True)
    if versions != tuple(map(version_of, tensors)) or len(set(map(id, origins))) > 1:
        return None
    inputs, again = origins[0]
    return Origin(inputs, lambda given: list(map(again(given).__getitem__, slots)))


def _shape(operand: Operand, rows: int, channels: int) -> tuple[int, ...]:
    return (rows, operand.components, *([channels] if operand.channelled else []))


@cache
def _rows(program: Program, channels: int) -> list[tuple[tuple[int, ...], bool]]:
    """Per input: the shape of a row, and whether each item reads its own row alone."""
    uses = zip(program.inputs, program.addressed_by, strict=False)
    return [(_shape(x, 0, channels)[1:], tensors == {OWN_ROW.tensor}) for x, tensors in uses]


def _empty_outputs(
    key: str, inputs: list[Tensor], indices: list[Tensor], sizes: list[int], channels: int
) -> list[Tensor]:
    outputs = zip(_PROGRAMS[key].outputs, sizes[1:], strict=True)
    return [inputs[0].new_empty(_shape(operand, rows, channels)) for operand, rows in outputs]


def _check(
    program: Program, inputs: list[Tensor], indices: list[Tensor], items: int, channels: int
) -> None:
    """Native code trusts these shapes. It checks the values of the indices itself."""
    dtype = inputs[0].dtype
    if len(devices := {x.device for x in (*inputs, *indices)}) > 1:
        raise InputError(f"a kernel's tensors must share a device, not {sorted(map(str, devices))}")
    for slot, (x, (row, is_own)) in enumerate(zip(inputs, _rows(program, channels), strict=True)):
        given = x.shape
        shape = (min(items, given[0]) if is_own else given[0], *row)
        if given != shape or x.dtype != dtype:
            raise InputError(
                f"kernel input {slot} must be {dtype} of shape {shape}, "
                f"but is {x.dtype} of shape {tuple(given)}"
            )
    for slot, (index, width) in enumerate(zip(indices, program.index_widths, strict=True)):
        if index.dtype != torch.int64 or index.numel() != items * width:
            raise InputError(
                f"kernel index {slot} must be int64 with {items} x {width} entries, "
                f"but is {index.dtype} of shape {tuple(index.shape)}"
            )


def _execute(
    key: str, inputs: list[Tensor], indices: list[Tensor], sizes: list[int], channels: int
) -> list[Tensor]:
    program, (items, *rows) = _PROGRAMS[key], sizes
    _check(program, inputs, indices[: len(program.index_widths)], items, channels)
    if any(not summed and n != items for n, summed in zip(rows, program.summed, strict=True)):
        raise InputError(f"an output that each item writes needs {items} rows, not {rows}")
    outputs = _empty_outputs(key, inputs, indices, sizes, channels)
    inputs, indices = ([x.contiguous() for x in tensors] for tensors in (inputs, indices))
    backend = gpu if gpu.serves(inputs[0]) else cpu
    labelled(program.label, backend.launch, program, items, channels, inputs, indices, outputs)
    return outputs


class _Kernel(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, key: str, sizes: list[int], channels: int, *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.program, ctx.items, ctx.channels = _PROGRAMS[key], sizes[0], channels
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        count = len(ctx.program.inputs)
        with below_autograd():
            return tuple(kernel(key, tensors[:count], tensors[count:], sizes, channels))

    @staticmethod
    @one_cotangent_at_a_time
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        program, saved = ctx.program, ctx.saved_tensors
        inputs, indices = saved[: len(program.inputs)], saved[len(program.inputs) :]
        indices = indices[: len(program.index_widths)]  # without a GPU's guides
        wanted = tuple(slot for slot in program.read if is_awaited(ctx.next_functions[slot][0]))
        seeds = {slot: seed for slot, seed in enumerate(cotangents) if seed is not None}
        gradients: dict[int, Tensor] = {}
        if wanted and seeds:
            sizes = [ctx.items, *(inputs[slot].shape[0] for slot in wanted)]
            backward = derivative(program, wanted, tuple(seeds))
            results = _call(backward, [*inputs, *seeds.values()], indices, sizes, ctx.channels)
            gradients = dict(zip(wanted, results, strict=True))
        return None, None, None, *(gradients.get(slot) for slot in range(len(saved)))


def _with_autograd(
    key: str, inputs: list[Tensor], indices: list[Tensor], sizes: list[int], channels: int
) -> list[Tensor]:
    return list(_Kernel.apply(key, sizes, channels, *inputs, *indices))


# `sizes` holds the number of items, then the number of rows of each output.
kernel = register(
    "kernel(str key, Tensor[] inputs, Tensor[] indices, SymInt[] sizes, int channels) -> Tensor[]",
    _execute,
    _empty_outputs,
    _with_autograd,
)
