"""Scalar expressions that share common terms and can be differentiated."""

import math
from collections.abc import Container, Iterable, Sequence
from typing import Any

# (operation, *arguments). A "load" or "constant" holds data; all others hold earlier nodes.
Node = tuple[Any, ...]
LEAVES = ("load", "constant")
# By the order of derivative that each takes, over its factorial: (variable, *rising coefficients).
POLYNOMIALS = {f"polynomial{order}": order for order in range(16)}


def needed_nodes(
    nodes: Sequence[Node], results: Iterable[int], known: Container[int] = ()
) -> list[int]:
    """The numbers of the nodes that lead to `results`, in order. `known` ones need no others."""
    needed = set(results)
    for number in range(len(nodes) - 1, -1, -1):
        if number in needed and number not in known and nodes[number][0] not in LEAVES:
            needed.update(nodes[number][1:])
    return sorted(needed)


def expanded(nodes: Sequence[Node]) -> tuple["Graph", list[int]]:
    """The nodes with each polynomial as sums and products, and each old node's new number."""
    graph, moved = Graph(), list[int]()
    for operation, *arguments in nodes:
        arguments = arguments if operation in LEAVES else [moved[old] for old in arguments]
        if operation not in POLYNOMIALS:
            moved.append(graph.node(operation, *arguments).number)
            continue
        # Horner's rule, and again on its partial sums for each derivative, which so shares them.
        x, *sums = (Expression(graph, number) for number in arguments)
        for lowest in range(POLYNOMIALS[operation] + 1):
            for power in range(len(sums) - 2, lowest - 1, -1):
                sums[power] = sums[power + 1] * x + sums[power]
        moved.append(sums[POLYNOMIALS[operation]].number)
    return graph, moved


class Graph:
    """Nodes in the order of their creation, which puts arguments before their users."""

    def __init__(self, nodes: Iterable[Node] = ()) -> None:
        self.nodes = list(nodes)
        self._numbers = {node: number for number, node in enumerate(self.nodes)}

    def node(self, *node: Any) -> "Expression":
        if node not in self._numbers:
            self._numbers[node] = len(self.nodes)
            self.nodes.append(node)
        return Expression(self, self._numbers[node])

    def pull_back(self, seeds: Iterable[tuple[int, "Expression"]]) -> dict[Node, "Expression"]:
        """Reverse mode: the derivative of sum(seed * node) in every load that it depends on."""
        adjoints: dict[int, Expression] = {}

        def accumulate(number: int, term: Expression) -> None:
            adjoints[number] = adjoints[number] + term if number in adjoints else term

        for number, seed in seeds:
            accumulate(number, seed)
        for number in range(max(adjoints, default=-1), -1, -1):
            if number in adjoints and self.nodes[number][0] not in LEAVES:
                terms = Expression(self, number).chain_rule(adjoints[number])
                for argument, term in zip(self.nodes[number][1:], terms, strict=True):
                    accumulate(argument, term)
        return {self.nodes[n]: term for n, term in adjoints.items() if self.nodes[n][0] == "load"}


class Expression:
    """One value of one item. Works in NumPy object arrays, where zeros and ones cost nothing."""

    __slots__ = ("graph", "number")

    def __init__(self, graph: Graph, number: int) -> None:
        self.graph = graph
        self.number = number

    def _apply(self, operation: str, *others: "Expression | float") -> "Expression":
        numbers = [self.number, *(self._lift(other).number for other in others)]
        if operation in ("add", "multiply"):
            numbers.sort()
        return self.graph.node(operation, *numbers)

    def _lift(self, other: "Expression | float") -> "Expression":
        return other if isinstance(other, Expression) else self.graph.node("constant", float(other))

    def _equals(self, value: float) -> bool:
        return self.graph.nodes[self.number] == ("constant", value)

    def __add__(self, other: "Expression | float") -> "Expression":
        if not isinstance(other, Expression | float | int):
            return NotImplemented
        other = self._lift(other)
        if self._equals(0) or other._equals(0):
            return other if self._equals(0) else self
        return self._apply("add", other)

    def __mul__(self, other: "Expression | float") -> "Expression":
        if not isinstance(other, Expression | float | int):
            return NotImplemented
        other = self._lift(other)
        for factor, rest in ((self, other), (other, self)):
            if factor._equals(0):
                return factor
            if factor._equals(1):
                return rest
            if factor._equals(-1):
                return -rest
        return self._apply("multiply", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Expression":
        operation, argument, *_ = self.graph.nodes[self.number]
        if operation == "constant":
            return self._lift(-argument)
        return Expression(self.graph, argument) if operation == "negate" else self._apply("negate")

    def __sub__(self, other: "Expression | float") -> "Expression":
        return self + -other

    def __rsub__(self, other: float) -> "Expression":
        return -self + other

    def reciprocal(self) -> "Expression":
        return self._apply("reciprocal")

    def sqrt(self) -> "Expression":
        return self._apply("sqrt")

    def exp(self) -> "Expression":
        return self._apply("exp")

    def erfc(self) -> "Expression":
        return self._apply("erfc")

    def sigmoid(self) -> "Expression":
        return self._apply("sigmoid")

    def tanh(self) -> "Expression":
        return self._apply("tanh")

    def step(self) -> "Expression":
        """One above zero, and otherwise zero."""
        return self._apply("step")

    def polynomial(self, coefficients: Sequence["Expression"], order: int = 0) -> "Expression":
        if order >= len(coefficients):
            return self._lift(0)
        return self._apply(f"polynomial{order}", *coefficients)

    def chain_rule(self, adjoint: "Expression") -> list["Expression"]:
        """`adjoint` times this node's derivative in each of its arguments."""
        operation, *numbers = self.graph.nodes[self.number]
        x = Expression(self.graph, numbers[0])
        match operation:
            case "add":
                return [adjoint, adjoint]
            case "multiply":
                return [adjoint * Expression(self.graph, numbers[1]), adjoint * x]
            case "negate":
                return [-adjoint]
            case "reciprocal":
                return [-(adjoint * (self * self))]
            case "sqrt":
                return [adjoint * (0.5 * self.reciprocal())]
            case "exp":
                return [adjoint * self]
            case "erfc":
                return [adjoint * (-2 / math.sqrt(math.pi) * (-(x * x)).exp())]
            case "step":
                return [self._lift(0)]
            case "sigmoid":
                return [adjoint * (self * (1 - self))]
            case "tanh":
                return [adjoint * (1 - self * self)]
            case _ if operation in POLYNOMIALS:
                order, terms = POLYNOMIALS[operation], [Expression(self.graph, n) for n in numbers]
                slope = x.polynomial(terms[1:], order + 1) * (order + 1)
                factors, power = [self._lift(0)] * order, self._lift(1)
                for exponent in range(order, len(terms) - 1):
                    factors.append(power * math.comb(exponent, order))
                    power = power * x
                return [adjoint * factor for factor in (slope, *factors)]
        raise NotImplementedError(f"no derivative for {operation}")
