"""Triton for a program's schedule: one kernel for all its passes, and one that adds the tails."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from forcebench.kernels.program import OWN_ROW, Operand, Place, Program, Row
from forcebench.kernels.schedule import Kind, Layout, Pass, Sweep, Target, layouts, passes
from forcebench.kernels.tiles import Tile, most_values

_OPERATIONS = {
    "add": "{} + {}",
    "multiply": "{} * {}",
    "negate": "-{}",
    "reciprocal": "1 / {}",
    "step": "({0} > 0).to({0}.dtype)",
    "sqrt": "libdevice.sqrt_rn({})",
    "exp": "libdevice.exp({})",
    "erfc": "libdevice.erfc({})",
    "sigmoid": "1 / (1 + libdevice.exp(-{}))",
    "tanh": "libdevice.tanh({})",
}
_LONG = 400  # lines
# Tails by numbers of a row, for each instance of the second kernel.
MERGE_TILE = Tile(16, 64, 4)
_POINTER = re.compile(r"\b(?:in|out|tail|index|keys|order|starts)\d+(?:_\d+)?\b")
_NUMBER = re.compile(r"\b(?:items|length|span|shares|(?:rows|groups|blocks|tails)\d+(?:_\d+)?)\b")


class Variant(NamedTuple):
    """All that a kernel's source depends on, besides its program and tile."""

    real_bytes: int
    channels: int
    wide: bool = False  # whether an offset may need more than 31 bits
    scatter: bool = True


class Source(NamedTuple):
    """The kernels' arguments have these names, by slot `n`, layout `l` and index `t`.

    `in{n}`, `out{n}` with `rows{n}`, and its `tail{n}`; `index{t}`; `keys{l}_{t}`, `order{l}_{t}`
    and `starts{l}_{t}` with `tails{l}_{t}`, the first of its rows in a tail; `groups{l}`, the most
    rows of a layout's outputs, and `blocks{l}`, the tiles that cover it; `items`, a piece's
    `length`, the `span` of tiles in one instance, and how many `shares` a row is merged in.
    """

    text: str
    name: str
    instances: tuple[int, ...]  # per layout, for each of its blocks


def generate(program: Program, variant: Variant, tile: Tile) -> Source:
    name = re.sub(r"[^A-Za-z0-9]", "_", f"{program.name}_{program.key[:6]}")
    most = most_values(tile, variant.real_bytes)
    functions, calls, instances = list[str](), ["at = tl.program_id(0)"], list[int]()
    arranged = layouts(program, variant.scatter)
    for number, layout in enumerate(arranged):
        instances.append(0)
        for one in passes(program, layout, most):
            writer = _Writer(program, variant, tile, number, layout, one)
            part, body = f"pass{len(functions)}", list(writer.lines())
            functions.append(_function(part, body, "at"))
            count = f"blocks{number} * {writer.instances}"
            instances[-1] += writer.instances
            calls.append(f"if (at >= 0) & (at < {count}):")
            calls += [f"    {part}({', '.join(['at', *_arguments(body)])})", f"at -= {count}"]
    functions.append(_function(name, calls))
    if merges := list(_merges(program, variant, arranged)):
        functions.append(_function(f"{name}_tails", ["at = tl.program_id(0)", *merges]))
    imports = "import triton\nimport triton.language as tl\n"
    imports += "from triton.language.extra import libdevice\n"
    return Source("\n".join([imports, *functions]), name, tuple(instances))


def indexed(layout: Layout) -> list[int]:
    """The index tensors that a layout needs in groups."""
    return [t for t in layout.tensors if t != OWN_ROW.tensor and layout.kind is Kind.GROUPED]


def _arguments(body: list[str]) -> list[str]:
    text = "\n".join(body)
    return [*sorted(set(_POINTER.findall(text))), *sorted(set(_NUMBER.findall(text)))]


def _function(name: str, body: list[str], *leading: str) -> str:
    arguments = _arguments(body)
    numbers = list(filter(_NUMBER.fullmatch, arguments))
    # Triton's time to compile grows with the square of a function's length.
    options = f"noinline={len(body) > _LONG}" if leading else f"do_not_specialize={numbers}"
    head = f"def {name}({', '.join([*leading, *arguments])}):"
    return "\n".join([f"@triton.jit({options})", head, *_indented(body), ""])


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _width(operand: Operand, channels: int) -> int:
    return operand.components * (channels if operand.channelled else 1)


def _offset(row: str, width: int, variant: Variant) -> str:
    return f"({row}).to(tl.int64) * {width}" if variant.wide else f"({row}) * {width}"


def _merges(program: Program, variant: Variant, arranged: Iterable[Layout]) -> Iterator[str]:
    """Each row that has tails adds them in their order. Most rows have none, and stop at once."""
    lanes, wide, _ = MERGE_TILE
    for number, layout in enumerate(arranged):
        if not (names := [f"{number}_{tensor}" for tensor in indexed(layout)]):
            continue
        head = ["row = at // shares"]
        for n in names:
            head.append(f"low{n} = (tl.load(starts{n} + row) + 2 * length - 1) // length")
            head.append(f"high{n} = (tl.load(starts{n} + row + 1) + length - 1) // length")
        head.append(f"if {' | '.join(f'(low{n} < high{n})' for n in names)}:")
        for slot in layout.outputs:
            width = _width(program.outputs[slot], variant.channels)
            body = [f"place = block + tl.arange(0, {wide})"]
            body.append(f"total = tl.zeros([{lanes}, {wide}], tl.float{8 * variant.real_bytes})")
            for n in names:
                address = f"tail{slot} + {_offset(f'tails{n} + cut', width, variant)}"
                mask = f"(cut < high{n}) & (place[None, :] < {width})"
                body.append(f"for first in range(low{n}, high{n}, {lanes}):")
                body.append(f"    cut = first + tl.arange(0, {lanes})[:, None]")
                body.append(f"    total += tl.load({address} + place[None, :], {mask}, 0)")
            body.append(f"into = out{slot} + {_offset('row', width, variant)} + place")
            mask = f"place < {width}"
            body.append(f"tl.store(into, tl.load(into, {mask}) + tl.sum(total, 0), {mask})")
            loop = f"for block in range(at % shares * {wide}, {width}, shares * {wide}):"
            head += _indented([loop, *_indented(body)])
        yield f"if (at >= 0) & (at < groups{number} * shares):"
        yield from _indented(head)
        yield f"at -= groups{number} * shares"


class _Writer:
    """One pass. A tile's lanes are channels or, in a program without any, items.

    Where nothing is to be done, a lane computes item 0 and drops the result, so loads need no mask.
    """

    def __init__(
        self, program: Program, variant: Variant, tile: Tile, number: int, layout: Layout, one: Pass
    ) -> None:
        self.program, self.variant, self.tile = program, variant, tile
        self.number, self.layout, self.one = number, layout, one
        self.real = f"tl.float{8 * variant.real_bytes}"
        self.zeros = f"tl.zeros([{tile.rows}, {tile.lanes}], {self.real})"
        # With one row the indices are scalars, which need no layout and no shared memory.
        self.is_single = tile.rows == 1 and program.channelled
        self.down = "" if self.is_single else f" + tl.arange(0, {tile.rows})[:, None]"
        self.across = f"tl.arange(0, {tile.lanes})[None, :]"
        self.columns = -(-variant.channels // tile.lanes) if program.channelled else 1
        self.used = ["used"] if program.channelled and variant.channels % tile.lanes else []
        # A sum over channels stays within one instance.
        self.spans = not all(program.outputs[t.operand].channelled for t in one.targets)
        self.instances = 1 if self.spans else self.columns

    def lines(self) -> Iterator[str]:
        if self.program.channelled and not self.spans:
            yield from (f"column = at % {self.columns}", f"at = at // {self.columns}")
        yield from self._by_groups() if self.one.kind is Kind.GROUPED else self._by_items()

    def _each_column(self, body: list[str]) -> list[str]:
        if not self.program.channelled:
            return body
        head = [f"channel = column * {self.tile.lanes} + {self.across}"]
        head += [f"used = channel < {self.variant.channels}"] * len(self.used)
        if not self.spans:
            return head + body
        return [f"for column in range({self.columns}):", *_indented(head + body)]

    def _by_items(self) -> Iterator[str]:
        item = f"(at * span + step) * {self.tile.rows}{self.down}"
        if not self.program.channelled:
            item = f"({item}) * {self.tile.lanes} + {self.across}"
        before, live, steps = [f"item = {item}"], [], "tl.minimum(span, items - at * span)"
        if not self.is_single:
            before += ["live = item < items", "item = tl.where(live, item, 0)"]
            live, steps = ["live"], "span"
        values = {place: f"v{n}" for sweep in self.one.sweeps for place, n in sweep.stores}
        if self.one.kind is Kind.OWN:
            zero = f"tl.full([], 0, {self.real})"
            values = {Place(o, OWN_ROW, c): zero for o, c in self.one.targets} | values
        write = "tl.store({})" if self.one.kind is Kind.OWN else 'tl.atomic_add({}, sem="relaxed")'
        inside, after = _Block(self, "t"), _Block(self, "u")
        for sweep in self.one.sweeps:
            inside.evaluate(sweep)
        for slot, (place, value) in enumerate(values.items()):
            output, block = self.program.outputs[place.operand], inside
            if self.program.channelled and not output.channelled:
                before.append(f"sum{slot} = {self.zeros}")
                inside.lines.append(f"sum{slot} += {_where(self.used, value)}")
                block, value = after, self._across_lanes(f"sum{slot}")
            address = block.address(f"out{place.operand}", output, place)
            masks = live + self.used * output.channelled
            block.lines.append(write.format(_masked(f"{address}, {value}", masks)))
        yield f"for step in range({steps}):"
        yield from _indented(before + self._each_column(inside.lines) + after.lines)

    def _by_groups(self) -> Iterator[str]:
        number, outputs = self.number, self.program.outputs
        yield f"piece = at * {self.tile.rows}{self.down}"
        yield f"is_head = piece < groups{number}"
        yield f"tail = piece - groups{number}"
        yield "has_work = piece < 0"
        for tensor in self.layout.tensors:
            yield from self._bounds(tensor)
        for slot in (slots := sorted({target.operand for target in self.one.targets})):
            width = _width(outputs[slot], self.variant.channels)
            head = f"out{slot} + {_offset('piece', width, self.variant)}"
            tail = f"tail{slot} + {_offset('tail', width, self.variant)}"
            where = f"tl.where(is_head, {head}, {tail})" if indexed(self.layout) else head
            yield f"into{slot} = {where}"
            yield f"kept{slot} = tl.where(is_head, piece < rows{slot}, has_work)"

        inside: list[str] = []
        for target in self.one.targets:
            if outputs[target.operand].channelled:
                inside.append(f"{_sum(target)} = {self.zeros}")
            else:
                yield f"{_sum(target)} = {self.zeros}"
        for sweep in self.one.sweeps:
            inside += self._sweep(sweep)
        after: list[str] = []
        for slot in slots:
            (inside if outputs[slot].channelled else after).extend(self._written(slot))
        yield from self._each_column(inside) + after

    def _written(self, slot: int) -> list[str]:
        masks, lines = [] if self.is_single else [f"kept{slot}"], []
        for target in (target for target in self.one.targets if target.operand == slot):
            if self.program.outputs[slot].channelled:
                address = f"into{slot} + channel + {target.component * self.variant.channels}"
                stored = _masked(f"{address}, {_sum(target)}", masks + self.used)
            else:
                value = self._across_lanes(_sum(target))
                stored = _masked(f"into{slot} + {target.component}, {value}", masks)
            lines.append(f"tl.store({stored})")
        return [f"if kept{slot}:", *_indented(lines)] if self.is_single else lines

    def _bounds(self, tensor: int) -> Iterator[str]:
        """The piece's row, and its stretch of the grouped items: see `schedule.piece_length`."""
        if tensor == OWN_ROW.tensor:
            yield "begin_own = piece"
            yield "end_own = tl.where(is_head & (piece < items), piece + 1, piece)"
            return
        n, entries = f"{self.number}_{tensor}", f"items * {self.program.index_widths[tensor]}"
        yield f"cut = (tail - tails{n}) * length"
        yield f"is_tail = (tail >= tails{n}) & (tail - tails{n} < tl.cdiv({entries}, length))"
        yield f"row = tl.where(is_head, piece, tl.load(keys{n} + cut, is_tail, 0))"
        yield f"start = tl.load(starts{n} + row)"
        yield f"stop = tl.load(starts{n} + row + 1)"
        yield "first_cut = (start + 2 * length - 1) // length * length"
        yield "is_tail = is_tail & (cut >= first_cut)"
        yield f"begin_{tensor} = tl.where(is_tail, cut, start)"
        yield "end = tl.where(is_head, first_cut, tl.where(is_tail, cut + length, start))"
        yield f"end_{tensor} = tl.minimum(end, stop)"
        yield f"row_{tensor} = tl.where(end_{tensor} > begin_{tensor}, row, 0)"
        yield "has_work = has_work | is_tail"

    def _sweep(self, sweep: Sweep) -> list[str]:
        tensor, program = sweep.tensor, self.program
        n = "own" if tensor == OWN_ROW.tensor else tensor
        width = 1 if tensor == OWN_ROW.tensor else program.index_widths[tensor]
        block = _Block(self, f"t{n}_", {Row(tensor): f"row_{n}"} if width == 1 else {})
        lanes = "" if program.channelled else f" + {self.across}"
        block.lines += [f"place = begin_{n} + step{lanes}", f"live = place < end_{n}"]
        if tensor == OWN_ROW.tensor:
            block.lines.append("entry = tl.where(live, place, 0)")
        else:
            order = f"order{self.number}_{tensor}"
            block.lines.append(f"entry = tl.load({order} + place, live, 0).to(tl.int32)")
        block.lines.append(f"item = entry // {width}")
        block.evaluate(sweep)
        for place, number in sweep.stores:
            masks = [] if self.is_single else ["live"]
            masks += [f"(entry % {width} == {place.row.column})"] * (width > 1)
            masks += [] if program.outputs[place.operand].channelled else self.used
            total = _sum(Target(place.operand, place.component))
            block.lines.append(f"{total} += {_where(masks, f'v{number}')}")
        count = f"end_{n} - begin_{n}" if self.is_single else f"tl.max(end_{n} - begin_{n})"
        stride = 1 if program.channelled else self.tile.lanes
        return [f"for step in range(0, {count}, {stride}):", *_indented(block.lines)]

    def _across_lanes(self, value: str) -> str:
        return f"tl.sum({value})" if self.is_single else f"tl.sum({value}, 1, keep_dims=True)"


def _sum(target: Target) -> str:
    return f"sum{target.operand}_{target.component}"


def _masked(arguments: str, masks: list[str]) -> str:
    return f"{arguments}, {' & '.join(masks)}" if masks else arguments


def _where(masks: list[str], value: str) -> str:
    return f"tl.where({' & '.join(masks)}, {value}, 0)" if masks else value


class _Block:
    """Straight code for one `item`, which works out each address once."""

    def __init__(self, writer: _Writer, prefix: str, rows: dict[Row, str] | None = None) -> None:
        self.writer, self.prefix = writer, prefix
        self.rows = (rows or {}) | {OWN_ROW: "item"}
        self.lines: list[str] = []
        self._names: dict[str, str] = {}

    def evaluate(self, sweep: Sweep) -> None:
        for number in sweep.nodes:
            value = self._value(*self.writer.program.nodes[number])
            self.lines.append(f"v{number} = {value}")

    def _value(self, operation: str, *arguments: object) -> str:
        match operation, arguments:
            case "constant", (value,):
                return f"tl.full([], {value!r}, {self.writer.real})"
            case "load", (Place() as place,):
                operand = self.writer.program.inputs[place.operand]
                address = self.address(f"in{place.operand}", operand, place)
                return f"tl.load({_masked(address, self.writer.used * operand.channelled)})"
        return _OPERATIONS[operation].format(*(f"v{argument}" for argument in arguments))

    def address(self, tensor: str, operand: Operand, place: Place) -> str:
        variant = self.writer.variant
        offset = _offset(self._row(place.row), _width(operand, variant.channels), variant)
        start = self._named(f"{tensor} + {offset}{' + channel' * operand.channelled}")
        return f"{start} + {place.component * (variant.channels if operand.channelled else 1)}"

    def _row(self, row: Row) -> str:
        if row in self.rows:
            return self.rows[row]
        width = self.writer.program.index_widths[row.tensor]
        return self._named(f"tl.load(index{row.tensor} + item * {width} + {row.column})")

    def _named(self, expression: str) -> str:
        if expression not in self._names:
            self._names[expression] = f"{self.prefix}{len(self._names)}"
            self.lines.append(f"{self._names[expression]} = {expression}")
        return self._names[expression]
