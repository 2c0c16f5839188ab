"""The shape of one instance of a GPU kernel."""

from functools import cache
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


@cache
def tile_for(program: Program, real_bytes: int, channels: int) -> Tile:
    """One warp on one row, which needs no barrier and never waits for a longer group beside it.

    On an H100, no other tile was clearly faster for any of MACE's kernels.
    """
    if not program.channelled:
        return Tile(8, 8, 2)
    whole = (one for layout in layouts(program) for one in passes(program, layout))
    registers = max((one.values for one in whole), default=1) * real_bytes // 4
    fitting = (n for n in (4, 2) if channels % n == 0 and n * registers <= _FEW_REGISTERS)
    lanes = min(1 << (channels - 1).bit_length(), _WARP * next(fitting, 1))
    return Tile(max(_WARP // lanes, 1), lanes, 1)
