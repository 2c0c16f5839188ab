"""How a program is laid out, whatever runs it: in passes, by the rows that its stores add to.

A pass owns some components of some outputs and writes each of their rows once. Where several items
add to a row, it visits them in groups, with the sums in registers. So no two threads add to one
place, and the order of every sum is fixed.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from functools import cache, reduce
from operator import or_
from typing import NamedTuple

from forcebench.kernels.expression import LEAVES
from forcebench.kernels.program import OWN_ROW, Place, Program

Store = tuple[Place, int]

# A group is cut into pieces so that a device has about this many to share out.
_PIECES = 512
_SHORTEST_PIECE, _LONGEST_PIECE = 4, 128


class Kind(Enum):
    OWN = "each item writes its own row"
    GROUPED = "each row sums the items that name it"
    SCATTERED = "each item adds to the rows of its stencil, which start at zero"


class Target(NamedTuple):
    operand: int
    component: int


class Sweep(NamedTuple):
    """One visit to the items. A grouped pass takes them in the groups of the index `tensor`."""

    tensor: int
    nodes: tuple[int, ...]  # in an order that keeps few values alive
    stores: tuple[Store, ...]


class Pass(NamedTuple):
    """A target that no sweep stores to is zero."""

    kind: Kind
    targets: tuple[Target, ...]
    sweeps: tuple[Sweep, ...]
    values: int  # the most that are alive at once, with the targets


class Layout(NamedTuple):
    """Outputs whose rows are addressed by the same index tensors."""

    kind: Kind
    tensors: tuple[int, ...]
    outputs: tuple[int, ...]


@cache
def layouts(program: Program, scatter: bool = False) -> tuple[Layout, ...]:
    """With `scatter`, stencils are not grouped: they are long, and new at every step."""
    outputs = defaultdict(list)
    for slot, tensors in enumerate(program.addressed_by[len(program.inputs) :]):
        outputs[tuple(sorted(tensors))].append(slot)

    def kind(tensors: tuple[int, ...]) -> Kind:
        if tensors == (OWN_ROW.tensor,):
            return Kind.OWN
        is_stencil = any(tensor >= 0 and program.index_widths[tensor] > 1 for tensor in tensors)
        return Kind.SCATTERED if scatter and is_stencil else Kind.GROUPED

    return tuple(Layout(kind(tensors), tensors, tuple(slots)) for tensors, slots in outputs.items())


@cache
def passes(program: Program, layout: Layout, most_values: int | None = None) -> tuple[Pass, ...]:
    """The layout's work, split until each pass keeps `most_values` alive, or has one target.

    Passes repeat the terms that they share, so targets that share many stay together.
    """
    stores = defaultdict(list)
    for place, number in program.stores:
        stores[Target(place.operand, place.component)].append((place, number))

    def of(targets: Sequence[Target]) -> Pass:
        return _pass(program, layout, targets, [x for target in targets for x in stores[target]])

    left = [Target(o, c) for o in layout.outputs for c in range(program.outputs[o].components)]
    cones = _cones(program)
    needs = {t: reduce(or_, (cones[number] for _, number in stores[t]), 0) for t in left}
    found = []
    while left := list(_by_kinship(left, needs)):
        best, count, too_many = of(left[:1]), len(left), len(left) + 1
        while count > len(best.targets):
            if (tried := of(left[:count])).values <= (most_values or tried.values):
                best = tried
            else:
                too_many = count
            count = (len(best.targets) + too_many) // 2
        found.append(best)
        left = left[len(best.targets) :]
    return tuple(found)


def piece_length(items: int) -> int:
    """Where groups are cut, so that a few long ones keep a device as busy as many short ones.

    With the items in their groups' order, there is a cut at each multiple of this length, unless
    it lies less than a length into its group. What comes before a group's first cut is its *head*,
    and each cut starts a *tail*. Heads write the rows, and tails are added to them afterwards.
    """
    return min(max(items // _PIECES, _SHORTEST_PIECE), _LONGEST_PIECE)


def _pass(program: Program, layout: Layout, targets: Sequence[Target], stores: list[Store]) -> Pass:
    by_tensor: defaultdict[int, list[Store]] = defaultdict(list)
    for store in stores:
        by_tensor[store[0].row.tensor if layout.kind is Kind.GROUPED else OWN_ROW.tensor] += [store]
    sweeps, most = [], 0
    for tensor, its in sorted(by_tensor.items()):
        order, alive = _thrifty(program, _depth_first(program, (number for _, number in its)))
        sweeps.append(Sweep(tensor, tuple(order), tuple(its)))
        most = max(most, alive)
    return Pass(layout.kind, tuple(targets), tuple(sweeps), most + len(targets))


@cache
def _arguments(program: Program) -> list[list[int]]:
    """Leaves come last, or they would wait in a register for their partner."""
    nodes = program.nodes

    def rank(number: int) -> tuple[bool, int]:
        return nodes[number][0] in LEAVES, number

    return [[] if node[0] in LEAVES else sorted(set(node[1:]), key=rank) for node in nodes]


def _cones(program: Program) -> list[int]:
    """For each node, a bit for every node that it needs."""
    cones: list[int] = []
    for number, arguments in enumerate(_arguments(program)):
        cones.append(reduce(or_, (cones[argument] for argument in arguments), 1 << number))
    return cones


def _by_kinship(targets: list[Target], needs: dict[Target, int]) -> Iterator[Target]:
    """Next comes the target with the largest share of its nodes among those before it."""
    left, known = list(targets), 0
    while left:
        shares = [(needs[t] & known).bit_count() / max(needs[t].bit_count(), 1) for t in left]
        yield (target := left.pop(shares.index(max(shares))))
        known |= needs[target]


def _depth_first(program: Program, results: Iterable[int]) -> list[int]:
    arguments, stack = _arguments(program), list(results)[::-1]
    order: dict[int, None] = {}
    while stack:
        for argument in arguments[stack[-1]]:
            if argument not in order:
                stack.append(argument)
                break
        else:
            order[stack.pop()] = None
    return list(order)


def _thrifty(program: Program, order: list[int]) -> tuple[list[int], int]:
    """The order with each node brought forward that frees a value, and the most values alive."""
    done = dict.fromkeys(number for number in order if program.nodes[number][0] == "constant")
    every = _arguments(program)
    arguments = {number: [n for n in every[number] if n not in done] for number in order}
    waiting: dict[int, dict[int, None]] = {number: {} for number in order}
    for number in order:
        for argument in arguments[number]:
            waiting[argument][number] = None
    alive = most = 0
    for due in order:
        stack = [due]
        while stack:
            if (number := stack.pop()) in done:
                continue
            done[number], users = None, list(waiting[number])
            alive += bool(users)
            for argument in arguments[number]:
                del waiting[argument][number]
                alive -= not waiting[argument]
                if len(waiting[argument]) == 1:
                    users += waiting[argument]
            most = max(most, alive)
            for user in users:
                its = arguments[user]
                if all(map(done.__contains__, its)) and any(len(waiting[n]) == 1 for n in its):
                    stack.append(user)
    return list(done), most
