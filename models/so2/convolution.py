"""Turn features into each edge's frame, mix them within each order m, and turn them back.

In an edge's frame an order m > 0 is a complex vector over the degrees l >= m and the channels.
Each kernel writes the very rows that the next matrix products take, and reads theirs as they are.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from forcebench.kernels.op import run
from forcebench.kernels.products import products
from forcebench.kernels.program import OWN_ROW, Formula, Operand, Program

from ..mace.couplings import components

# One order's expressions: a row of degrees for m = 0, and else a real and an imaginary one.
Order = NDArray[Any]
# For each m and each result, its terms: (radial component, degree above m, which features).
Scaling = tuple[tuple[tuple[tuple[int, int, int], ...], ...], ...]


@dataclass(frozen=True)
class Orders:
    """With `three_products`, a complex product takes three real ones instead of four.

    It then moves half as much memory again, which only wide layers repay.
    """

    max_l: int
    max_m: int
    three_products: bool = False

    def degrees(self) -> list[range]:
        return [range(m, self.max_l + 1) for m in range(self.max_m + 1)]


class Frames(NamedTuple):
    """Wigner matrices, (edges, rows, components), of which only the diagonal blocks are read.

    `rows` are those of m = 0, then m = 1's real and imaginary ones and so on, each by degree.
    """

    matrices: Tensor
    rows: tuple[int, ...]


def to_edges(
    orders: Orders,
    features: Sequence[tuple[Tensor, Tensor]],
    frames: Frames,
    radial: Tensor,
    scaling: Scaling,
) -> list[Tensor]:
    """Gathers each of the (atoms' features, index), turns them, and weights them by `radial`."""
    atoms, indices = zip(*features, strict=True)
    shapes = tuple(frames.matrices.shape[1:]), atoms[0].shape[1], _operand(radial)
    program = _to_edges(orders, len(atoms), frames.rows, *shapes, scaling)
    inputs = [frames.matrices.flatten(1), radial, *atoms]
    return run(program, inputs, indices, [len(radial)] * len(program.outputs))


def mixed(
    orders: Orders,
    factors: Sequence[Tensor],
    weights: Sequence[Tensor],
    channels: int,
    bias: Tensor | None = None,
) -> list[Tensor]:
    """`weights[m]` is (inputs, outputs). For m > 0 the imaginary outputs follow the real ones."""
    matrices = [weights[0]]
    for weight in weights[1:]:
        real, imaginary = weight.chunk(2, 1)
        if orders.three_products:
            matrices += [real, imaginary, real + imaginary]
        else:
            matrices.append(torch.cat([weight, torch.cat([-imaginary, real], 1)]))
    return products(factors, matrices, channels, bias)


def gated(orders: Orders, results: Sequence[Tensor]) -> list[Tensor]:
    """SiLU of the scalar, and a sigmoid gate on each other degree. The gates lead m = 0's rows."""
    program = _gate(orders)
    return run(program, results, [], [len(results[0])] * len(program.outputs))


def to_atoms(
    orders: Orders,
    results: Sequence[Tensor],
    frames: Frames,
    receivers: Tensor,
    atoms: int,
    weight: Tensor | None = None,
) -> Tensor:
    """Turns the products back and sums them. `weight` is (edges, 1) or (edges, 1, channels)."""
    shape, weights = tuple(frames.matrices.shape[1:]), [] if weight is None else [weight]
    program = _to_atoms(orders, frames.rows, shape, *map(_operand, weights))
    return run(program, [frames.matrices.flatten(1), *results, *weights], [receivers], [atoms])[0]


def _operand(x: Tensor) -> Operand:
    return Operand(x.shape[1], x.ndim == 3)


@cache
def _to_edges(
    orders: Orders,
    count: int,
    rows: tuple[int, ...],
    shape: tuple[int, int],
    size: int,
    kind: Operand,
    scaling: Scaling,
) -> Program:
    formula = Formula()
    rotations = _read_frames(formula, orders, rows, shape)
    radial = formula.input(*kind)[OWN_ROW]
    gathered = np.stack([formula.input(size)[formula.index()] for _ in range(count)], 1)
    scaled = []
    for rotation, outputs in zip(rotations, scaling, strict=True):
        turned = rotation @ gathered[: rotation.shape[2]]
        sums = [sum(turned[:, i, j] * radial[k] for k, i, j in terms) for terms in outputs]
        scaled.append(np.stack(sums, 1))
    _write_factors(formula, orders, scaled)
    return replace(formula.program(), name="so2_to_edges", repeatable=True)


@cache
def _gate(orders: Orders) -> Program:
    formula = Formula()
    zeroth, *others = _read_products(formula, orders, orders.max_l)
    logits, zeroth = np.split(zeroth, [orders.max_l], 1)
    gates = np.array([x.sigmoid() for x in (zeroth[0, 0], *logits[0])])
    _write_factors(formula, orders, [x * gates[m:] for m, x in enumerate([zeroth, *others])])
    return replace(formula.program(), name="so2_gate", repeatable=True)


@cache
def _to_atoms(
    orders: Orders, rows: tuple[int, ...], shape: tuple[int, int], weight: Operand | None = None
) -> Program:
    formula = Formula()
    rotations = _read_frames(formula, orders, rows, shape)
    results = _read_products(formula, orders)
    factor = formula.input(*weight)[OWN_ROW][0] if weight else 1.0
    message = sum(np.tensordot(x * factor, d) for x, d in zip(results, rotations, strict=True))
    formula.add(formula.output((orders.max_l + 1) ** 2), formula.index(), message)
    return replace(formula.program(), name="so2_to_atoms", repeatable=True)


def _read_frames(
    formula: Formula, orders: Orders, rows: tuple[int, ...], shape: tuple[int, int]
) -> list[NDArray[Any]]:
    """For each m, (parts, degrees, components)."""
    matrix = formula.input(shape[0] * shape[1], channelled=False)[OWN_ROW].reshape(shape)
    rotations, left = [], iter(rows)
    for m, degrees in enumerate(orders.degrees()):
        rotation = np.zeros((2 if m else 1, len(degrees), (orders.max_l + 1) ** 2), dtype=object)
        for part in rotation:
            for row, ell in zip(part, degrees, strict=True):
                row[components(ell)] = matrix[next(left), components(ell)]
        rotations.append(rotation)
    return rotations


def _write_factors(formula: Formula, orders: Orders, values: list[Order]) -> None:
    for m, x in enumerate(values):
        for factor in (*x, x[0] + x[1]) if m and orders.three_products else (x,):
            formula.add(formula.output(factor.size), OWN_ROW, factor)


def _read_products(formula: Formula, orders: Orders, gates: int = 0) -> list[Order]:
    values = [formula.input(gates + orders.max_l + 1)[OWN_ROW][None]]
    for degrees in orders.degrees()[1:]:
        if orders.three_products:
            real, imaginary, both = (formula.input(len(degrees))[OWN_ROW] for _ in range(3))
            values.append(np.stack([real - imaginary, both - real - imaginary]))
        else:
            values.append(formula.input(2 * len(degrees))[OWN_ROW].reshape(2, -1))
    return values
