"""The shapes that one instance of a GPU kernel can take."""

from typing import NamedTuple

from forcebench.kernels.program import Program
from forcebench.kernels.schedule import layouts, passes

_WARP = 32
# Of a thread's 255 registers. The rest hold addresses, and loads that the assembler moves ahead.
_REGISTERS_FOR_VALUES = 128
# Up to here a thread may as well take several channels, and load them at once.
_FEW_REGISTERS = 96


class Tile(NamedTuple):
    """`rows` are items, or pieces of groups. `lanes` are channels, or items if there are none."""

    rows: int
    lanes: int
    warps: int


def most_values(tile: Tile, real_bytes: int) -> int:
    """How many of a program's values fit in the registers."""
    per_thread = max(tile.rows * tile.lanes // (tile.warps * _WARP), 1)
    return _REGISTERS_FOR_VALUES // (per_thread * real_bytes // 4)


def tiles_for(program: Program, real_bytes: int, channels: int) -> list[Tile]:
    """The default, then those worth a trial.

    By default an instance is one warp on one row. It needs no barrier, and never waits for a
    longer group beside it.
    """
    if not program.channelled:
        return [Tile(8, 8, 2), Tile(16, 4, 2), Tile(4, _WARP, 4)]
    whole = (one for layout in layouts(program) for one in passes(program, layout))
    registers = max((one.values for one in whole), default=1) * real_bytes // 4
    covering = 1 << (channels - 1).bit_length()

    def tile(per_thread: int, warps: int) -> Tile:
        lanes = min(covering, _WARP * per_thread)
        return Tile(warps * max(_WARP // lanes, 1), lanes, warps)

    fitting = (n for n in (4, 2) if channels % n == 0 and n * registers <= _FEW_REGISTERS)
    best = next(fitting, 1)
    other = best // 2 or (2 if 2 * registers <= _REGISTERS_FOR_VALUES else 1)
    return list(dict.fromkeys([tile(best, 1), tile(other, 1), tile(best, 4)]))
