"""Triton for a program: each instance of the kernel takes a tile of items by channels."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from forcebench.kernels.program import OWN_ROW, Operand, Place, Program, Row

_OPERATIONS = {
    "add": "{} + {}",
    "multiply": "{} * {}",
    "negate": "-{}",
    "reciprocal": "1 / {}",
    "sqrt": "libdevice.sqrt_rn({})",
    "exp": "libdevice.exp({})",
    "erfc": "libdevice.erfc({})",
    "sigmoid": "1 / (1 + libdevice.exp(-{}))",
    "tanh": "libdevice.tanh({})",
}
_WARP = 32
# A thread of a program with at most this many nodes has registers for four channels.
_SMALL = 150


class Tile(NamedTuple):
    items: int
    channels: int
    warps: int


def tile_for(program: Program, channels: int) -> Tile:
    """One warp spans a tile's channels, so that a sum over them needs no shared memory."""
    if not program.channelled:
        return Tile(2 * _WARP, 1, 2)
    per_thread = 4 if len(program.nodes) <= _SMALL and channels % 4 == 0 else 1
    width = min(1 << (channels - 1).bit_length(), _WARP * per_thread)
    return Tile(4 * _WARP * per_thread // width, width, 4)


def accumulated(program: Program, channels: int, tile: Tile) -> list[bool]:
    """Per output: whether it must start at zero. Several tiles add to a sum over channels."""
    split = channels > tile.channels
    outputs = zip(program.summed, program.outputs, strict=True)
    return [summed or (split and not output.channelled) for summed, output in outputs]


def generate(program: Program, real_bytes: int, channels: int, tile: Tile) -> str:
    """`kernel` takes the inputs, outputs and indices, each index's limit, and the item count."""
    indices = range(len(program.index_widths))
    tensors = [
        *(f"in{slot}" for slot in range(len(program.inputs))),
        *(f"out{slot}" for slot in range(len(program.outputs))),
        *(f"index{slot}" for slot in indices),
    ]
    sizes = [*(f"limit{slot}" for slot in indices), "items"]
    body = _Body(program, f"tl.float{8 * real_bytes}", channels, tile)
    return "\n".join(
        [
            "import triton",
            "import triton.language as tl",
            "from triton.language.extra import libdevice",
            f"@triton.jit(do_not_specialize={sizes})",
            f"def kernel({', '.join(tensors + sizes)}):",
            *(f"    {line}" for line in body.lines()),
            "",
        ]
    )


class _Body:
    def __init__(self, program: Program, real: str, channels: int, tile: Tile) -> None:
        self.program, self.real, self.channels, self.tile = program, real, channels, tile
        self.accumulated = accumulated(program, channels, tile)
        self.defined: dict[str, str] = {}
        self.written: list[str] = []

    def lines(self) -> Iterator[str]:
        program, (items, width, _) = self.program, self.tile
        column = "[:, None]" if program.channelled else ""
        yield f"item = tl.program_id(0).to(tl.int64) * {items} + tl.arange(0, {items}){column}"
        yield "live = item < items"
        yield "sound = item >= 0"
        if program.channelled:
            yield f"channel = tl.program_id(1) * {width} + tl.arange(0, {width})[None, :]"
            yield f"used = channel < {self.channels}"

        stores = defaultdict(list)
        for place, number in program.stores:
            stores[number].append(place)
        # Loads come first: the compiler may not move one ahead of a store to hide its latency.
        for number in sorted(
            range(len(program.nodes)), key=lambda n: program.nodes[n][0] != "load"
        ):
            self.written.append(f"v{number} = {self._value(*program.nodes[number])}")
            for place in stores[number]:
                self.written.append(self._store(place, f"v{number}"))
        yield from self.written
        if program.index_widths:
            yield 'tl.device_assert(sound, "a kernel\'s index points outside its tensor")'

    def _value(self, operation: str, *arguments: object) -> str:
        match operation, arguments:
            case "constant", (value,):
                return f"tl.full([], {value!r}, {self.real})"
            case "load", (Place() as place,):
                address, mask = self._access("in", place, self.program.inputs[place.operand])
                return f"tl.load({address}, {mask})"
        return _OPERATIONS[operation].format(*(f"v{argument}" for argument in arguments))

    def _store(self, place: Place, value: str) -> str:
        output = self.program.outputs[place.operand]
        address, mask = self._access("out", place, output)
        if self.program.channelled and not output.channelled:
            value = f"tl.sum(tl.where(used, {value}, 0), 1, keep_dims=True)"
        if self.accumulated[place.operand]:
            return f'tl.atomic_add({address}, {value}, {mask}, sem="relaxed")'
        return f"tl.store({address}, {value}, {mask})"

    def _access(self, kind: str, place: Place, operand: Operand) -> tuple[str, str]:
        row, mask = self._row(place.row)
        stride = self.channels if operand.channelled else 1
        start = f"{kind}{place.operand} + {row} * {operand.components * stride}"
        if operand.channelled:
            start, mask = f"{start} + channel", self._named(f"{mask} & used")
        return f"{self._named(start)} + {place.component * stride}", mask

    def _row(self, row: Row) -> tuple[str, str]:
        """The row's number, and where it may be touched. An index out of range touches nothing."""
        if row == OWN_ROW:
            return "item", "live"
        address = f"index{row.tensor} + item * {self.program.index_widths[row.tensor]}"
        load = f"tl.load({self._named(address)} + {row.column}, live)"
        is_new, number = load not in self.defined, self._named(load)
        mask = self._named(f"live & ({number} >= 0) & ({number} < limit{row.tensor})")
        if is_new:
            self.written.append(f"sound = sound & ({mask} == live)")
        return number, mask

    def _named(self, expression: str) -> str:
        if expression not in self.defined:
            self.defined[expression] = f"t{len(self.defined)}"
            self.written.append(f"{self.defined[expression]} = {expression}")
        return self.defined[expression]
