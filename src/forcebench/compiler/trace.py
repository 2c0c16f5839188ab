"""One graph of energy, forces and their vector-Jacobian product, traced through real autograd.

Differentiating a trace of the forces goes wrong: it holds `detach` nodes both where autograd saved
an output and where the author meant one (pytorch/pytorch#175477). Here autograd takes both
derivatives while it is being traced, so the graph is never differentiated again.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from forcebench._torch.deferring import version_of
from forcebench._torch.tracing import Trace, assumptions_of, digest_of, graph_of
from forcebench.compiler.inputs import Inputs
from forcebench.compiler.plain_layers import PlainLayers
from forcebench.compiler.untraceable import explained
from forcebench.core.declared import atomic_outputs
from forcebench.errors import Unsupported

Sizes = dict[str, int]


def output_names(stress: bool, model: object = None) -> list[str]:
    return ["energy", "forces", *(["stress"] if stress else []), *atomic_outputs(model)]


def actual_sizes(inputs: Inputs) -> Sizes:
    return sizes_by_name(inputs.tensors, inputs.axes())


def sizes_by_name(tensors: list[Tensor], axes: list[tuple[str | None, ...]]) -> Sizes:
    return {
        name: size
        for tensor, names in zip(tensors, axes, strict=True)
        for name, size in zip(names, tensor.shape, strict=True)
        if name is not None
    }


def typical_sizes(actual: Sizes) -> Sizes:
    """Stand-ins that keep only which sizes are equal, 0 or 1.

    The compiled code, and with it the speed and the cache key, is then the same whichever batch
    came first.
    """
    distinct = dict.fromkeys(size for size in actual.values() if size > 1)
    stand_in = {size: 5000 + 14 * place for place, size in enumerate(distinct)}
    return {name: stand_in.get(size, size) for name, size in actual.items()}


def placeholders(inputs: Inputs, stress: bool, sizes: dict[str, Any]) -> list[Tensor]:
    """Empty tensors for the inputs, then for the outputs' cotangents if there is a backward."""
    tensors = [
        torch.empty(
            [
                fixed if name is None else sizes[name]
                for name, fixed in zip(axes, like.shape, strict=True)
            ],
            dtype=like.dtype,
            device=like.device,
        )
        for like, axes in zip(inputs.tensors, inputs.axes(), strict=True)
    ]
    if inputs.differentiated:
        positions, cell = tensors[len(inputs.state) + 2 : len(inputs.state) + 4]
        shapes = {"energy": cell.shape[:1], "forces": positions.shape, "stress": cell.shape}
        for name, shape in atomic_outputs(inputs.model).items():
            shapes[name] = torch.Size([positions.shape[0], *shape])
        tensors += [positions.new_empty(shapes[x]) for x in output_names(stress, inputs.model)]
    return tensors


def _joint(
    inputs: Inputs, stress: bool, updated: list[int], *tensors: Tensor
) -> list[Tensor | None]:
    """The outputs, the buffers that the model changes, then each differentiated input's gradient.

    The slots of those buffers are added to `updated`.
    """
    primals, cotangents = list(tensors[: len(inputs.tensors)]), tensors[len(inputs.tensors) :]
    for slot in inputs.differentiated:
        primals[slot] = primals[slot].detach().requires_grad_()
    before = [(x, version_of(x)) for x in primals[: len(inputs.state)]]
    with torch.set_grad_enabled(bool(cotangents)), explained(), PlainLayers():
        named = inputs.evaluate(primals, stress)
    updated += [
        n for n, (x, age) in enumerate(before) if primals[n] is not x or version_of(x) != age
    ]
    outputs = [named[name] for name in output_names(stress, inputs.model)]
    gradients: tuple[Tensor | None, ...] = ()
    if cotangents:
        live = [slot for slot, output in enumerate(outputs) if output.requires_grad]
        gradients = torch.autograd.grad(
            [outputs[slot] for slot in live],
            [primals[slot] for slot in inputs.differentiated],
            [cotangents[slot] for slot in live],
            allow_unused=True,
        )
    results = (*outputs, *(primals[slot] for slot in updated), *gradients)
    return [None if x is None else x.detach().contiguous() for x in results]


def fingerprint(inputs: Inputs, stress: bool, sizes: Sizes) -> str:
    """Names what a trace would hold and assume, in a part of its time.

    The derivatives are taken on plain sizes, and only the model's own code sees symbols.
    """
    examples = partial(placeholders, inputs, stress)

    def energy(*tensors: Tensor) -> None:
        batch = inputs.batch(tensors)
        batch = batch.moved(batch.positions.requires_grad_())
        with torch.enable_grad(), explained(), PlainLayers():
            inputs.run(inputs.view(tensors), tensors, batch)

    def constant(tensor: Tensor) -> None:
        if tensor.requires_grad or any(tensor is own for own in inputs.owned):
            raise Unsupported(
                f"the model reads a tensor of shape {tuple(tensor.shape)} past its own attributes, "
                "so a graph would freeze it: register it as a parameter or buffer, and reach it "
                "through self"
            )

    operations = digest_of(partial(_joint, inputs, stress, []), partial(examples, sizes), constant)
    return operations + assumptions_of(energy, examples, sizes)


def trace(
    inputs: Inputs, stress: bool, sizes: Sizes, table: dict[Any, Any], symbolic: bool = True
) -> Trace:
    updated: list[int] = []
    joint, examples = (
        partial(_joint, inputs, stress, updated),
        partial(placeholders, inputs, stress),
    )
    return Trace(*graph_of(joint, examples, sizes, table, symbolic), updated)
