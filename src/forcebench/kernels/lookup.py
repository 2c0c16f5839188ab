"""Functions of one distance as piecewise polynomials, which a kernel evaluates for itself.

`forcebench.tables` fits them, and hands them to a model within its topology.
"""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from forcebench.core.batch import Topology
from forcebench.kernels.expression import LEAVES, Expression, Graph
from forcebench.kernels.program import OWN_ROW, Operand, Place, Program, Row, pruned

TERMS = {torch.float32: 8, torch.float64: 14}  # of each polynomial
PREFIX = "table_"


class Lookup(NamedTuple):
    """Stands for a kernel input with one row for each pair, which then never exists."""

    table: Tensor  # (pieces, terms * width), by rising power
    piece: Tensor  # (pairs,)
    offset: Tensor  # (pairs, 1): from -1 to 1 within the piece


def as_topology(pieces: Tensor, slots: Tensor | None, tables: list[Tensor]) -> Topology:
    """`pieces` has each one's start, centre and inverse half width. `slots` places each kind."""
    named = {"pieces": pieces, **{str(place): table for place, table in enumerate(tables)}}
    named |= {} if slots is None else {"slots": slots}
    return {PREFIX + name: tensor for name, tensor in named.items()}


def tables_in(topology: Topology) -> Topology:
    return {name: tensor for name, tensor in topology.items() if name.startswith(PREFIX)}


def has_tables(topology: Topology) -> bool:
    return PREFIX + "pieces" in topology


def lookups(topology: Topology, distances: Tensor, kinds: Tensor | None = None) -> list[Lookup]:
    """One for each of the model's `radial_functions`."""
    pieces = topology[PREFIX + "pieces"]
    # NaN sorts last, and so reaches the offset.
    piece = torch.bucketize(distances.detach(), pieces[1:, 0].contiguous(), right=True)
    _, centre, scale = pieces.index_select(0, piece).unbind(1)
    offset = ((distances - centre) * scale)[:, None]
    if kinds is not None:
        piece = piece + topology[PREFIX + "slots"].index_select(0, kinds) * pieces.shape[0]
    names = (name for name in tables_in(topology) if name.removeprefix(PREFIX).isdigit())
    return [Lookup(topology[name], piece, offset) for name in names]


@cache
def reading_a_table(program: Program, slot: int, terms: int) -> Program:
    """Input `slot` becomes the table. The offset is a last input, and the piece a last index."""
    graph, piece = Graph(), Row(len(program.index_widths))
    components = program.inputs[slot].components
    offset = graph.node("load", Place(len(program.inputs), OWN_ROW, 0))

    def polynomial(component: int) -> Expression:
        places = (Place(slot, piece, power * components + component) for power in range(terms))
        return offset.polynomial([graph.node("load", place) for place in places])

    moved: list[int] = []
    for operation, *arguments in program.nodes:
        if operation == "load" and arguments[0].operand == slot:
            moved.append(polynomial(arguments[0].component).number)
        else:
            arguments = arguments if operation in LEAVES else [moved[old] for old in arguments]
            moved.append(graph.node(operation, *arguments).number)
    inputs = [*program.inputs, Operand(1, channelled=False)]
    inputs[slot] = Operand(terms * components, channelled=True)
    stores = [(place, moved[number]) for place, number in program.stores]
    reading = pruned(inputs, list(program.outputs), [*program.index_widths, 1], graph, stores)
    return replace(reading, name=f"{program.name}_on_a_table")
