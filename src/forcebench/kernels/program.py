"""A kernel as data: for each item, gather rows, evaluate expressions, and add them into rows.

The vector-Jacobian product of such a program is again such a program, with gathers and sums
exchanged. That closure is what gives every derivative order from one formula.
"""

import hashlib
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from forcebench.kernels.expression import (
    LEAVES,
    POLYNOMIALS,
    Expression,
    Graph,
    Node,
    expanded,
    needed_nodes,
)


class Operand(NamedTuple):
    """A tensor of shape (rows, components, channels), or (rows, components) without channels.

    An input without channels is shared by all of them; such an output is their sum.
    """

    components: int
    channelled: bool


class Row(NamedTuple):
    """The row that an item addresses: a column of an index tensor."""

    tensor: int
    column: int = 0


OWN_ROW = Row(-1)


class Place(NamedTuple):
    operand: int
    row: Row
    component: int


@dataclass(frozen=True, eq=False)
class Program:
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    index_widths: tuple[int, ...]
    nodes: tuple[Node, ...]
    stores: tuple[tuple[Place, int], ...]
    # The same with its polynomials as single nodes, which have the shorter derivatives.
    unexpanded: "Program | None" = None
    name: str = "formula"  # for a profile
    # Whether it and its derivatives are cheap enough to run again, so that outputs are not kept.
    repeatable: bool = False

    @cached_property
    def key(self) -> str:
        parts = (self.inputs, self.outputs, self.index_widths, self.nodes, self.stores)
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]

    @cached_property
    def label(self) -> str:
        return f"forcebench::kernel {self.name}"

    @cached_property
    def loads(self) -> tuple[Place, ...]:
        return tuple(node[1] for node in self.nodes if node[0] == "load")

    @cached_property
    def read(self) -> tuple[int, ...]:
        """The inputs that the outputs depend on."""
        return tuple(sorted({place.operand for place in self.loads}))

    @cached_property
    def addressed_by(self) -> tuple[frozenset[int], ...]:
        """Per input and then per output: the `Row.tensor` of each row that is touched in it."""
        uses: list[set[int]] = [set() for _ in self.inputs + self.outputs]
        for place in self.loads:
            uses[place.operand].add(place.row.tensor)
        for place, _ in self.stores:
            uses[len(self.inputs) + place.operand].add(place.row.tensor)
        return tuple(map(frozenset, uses))

    @cached_property
    def channelled(self) -> bool:
        return any(operand.channelled for operand in self.inputs + self.outputs)

    @cached_property
    def summed(self) -> tuple[bool, ...]:
        """Per output: whether it starts at zero and is added to, or each item writes its row."""
        rows: list[list[Row]] = [[] for _ in self.outputs]
        for place, _ in self.stores:
            rows[place.operand].append(place.row)
        return tuple(
            written != [OWN_ROW] * output.components
            for written, output in zip(rows, self.outputs, strict=True)
        )


class Formula:
    """Writes a program. Tensors are passed to it in the order in which they are declared."""

    def __init__(self) -> None:
        self._graph = Graph()
        self._inputs: list[Operand] = []
        self._outputs: list[Operand] = []
        self._index_widths: list[int] = []
        self._stores: dict[Place, Expression] = {}

    def index(self) -> Row:
        return self.stencil(1)[0]

    def stencil(self, width: int) -> list[Row]:
        """An index tensor of shape (items, width)."""
        self._index_widths.append(width)
        return [Row(len(self._index_widths) - 1, column) for column in range(width)]

    def input(self, components: int, channelled: bool = True) -> "Input":
        self._inputs.append(Operand(components, channelled))
        return Input(self._graph, len(self._inputs) - 1, components)

    def output(self, components: int, channelled: bool = True) -> int:
        self._outputs.append(Operand(components, channelled))
        return len(self._outputs) - 1

    def add(self, output: int, row: Row, values: Any) -> None:
        """Adds one value per component to a row of an output."""
        components = range(self._outputs[output].components)
        for component, value in zip(components, np.ravel(values), strict=True):
            place = Place(output, row, component)
            self._stores[place] = self._stores.get(place, self._graph.node("constant", 0.0)) + value

    def program(self, name: str = Program.name) -> Program:
        stores = [(place, value.number) for place, value in self._stores.items()]
        program = pruned(self._inputs, self._outputs, self._index_widths, self._graph, stores)
        return replace(program, name=name)


@dataclass(frozen=True)
class Input:
    graph: Graph
    operand: int
    components: int

    def __getitem__(self, row: Row) -> NDArray[np.object_]:
        places = (Place(self.operand, row, component) for component in range(self.components))
        return np.array([self.graph.node("load", place) for place in places], dtype=object)


@cache
def derivative(program: Program, wanted: tuple[int, ...], seeded: tuple[int, ...]) -> Program:
    """Takes the inputs, then cotangents of the `seeded` outputs; gives the `wanted` gradients."""
    name, repeatable = f"d_{program.name}", program.repeatable
    program = program.unexpanded or program
    graph = Graph(program.nodes)
    cotangent = {output: len(program.inputs) + slot for slot, output in enumerate(seeded)}
    adjoints = graph.pull_back(
        (number, graph.node("load", place._replace(operand=cotangent[place.operand])))
        for place, number in program.stores
        if place.operand in cotangent
    )
    stores = [
        (place._replace(operand=wanted.index(place.operand)), adjoint.number)
        for (_, place), adjoint in adjoints.items()
        if place.operand in wanted
    ]
    inputs = [*program.inputs, *(program.outputs[output] for output in seeded)]
    outputs = [program.inputs[operand] for operand in wanted]
    backward = pruned(inputs, outputs, list(program.index_widths), graph, stores)
    return replace(backward, name=name, repeatable=repeatable)


@cache
def part_of(program: Program, outputs: range, slot: int) -> Program:
    """Gives only those outputs, and takes only the components of input `slot` that they need."""
    stores = [
        (place._replace(operand=outputs.index(place.operand)), number)
        for place, number in program.stores
        if place.operand in outputs
    ]
    nodes, inputs = list(program.nodes), list(program.inputs)
    needed = needed_nodes(nodes, (number for _, number in stores))
    loads = {
        n: nodes[n][1] for n in needed if nodes[n][0] == "load" and nodes[n][1].operand == slot
    }
    components = sorted({place.component for place in loads.values()})
    for number, place in loads.items():
        nodes[number] = "load", place._replace(component=components.index(place.component))
    inputs[slot] = inputs[slot]._replace(components=len(components))
    kept = [program.outputs[output] for output in outputs]
    part = pruned(inputs, kept, list(program.index_widths), Graph(nodes), stores)
    return replace(part, name=program.name)


def pruned(
    inputs: list[Operand],
    outputs: list[Operand],
    index_widths: list[int],
    graph: Graph,
    stores: list[tuple[Place, int]],
) -> Program:
    """The program with only the nodes that its stores need."""
    needed = needed_nodes(graph.nodes, (number for _, number in stores))
    renumbered = {old: new for new, old in enumerate(needed)}
    nodes = tuple(
        node if node[0] in LEAVES else (node[0], *(renumbered[old] for old in node[1:]))
        for node in (graph.nodes[old] for old in renumbered)
    )
    kept = tuple((place, renumbered[number]) for place, number in stores)
    program = Program(tuple(inputs), tuple(outputs), tuple(index_widths), nodes, kept)
    if not any(node[0] in POLYNOMIALS for node in nodes):
        return program
    plain, moved = expanded(nodes)
    stores = [(place, moved[number]) for place, number in kept]
    return replace(pruned(inputs, outputs, index_widths, plain, stores), unexpanded=program)
