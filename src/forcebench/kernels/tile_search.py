"""Picks a kernel's tile by timing a few on the user's own device, once, and keeps the choice."""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch

from forcebench.core.cache import cached_file, digest
from forcebench.core.installation import source_of
from forcebench.kernels.dry_run import wanted_kernels
from forcebench.kernels.program import Program
from forcebench.kernels.tiles import Tile, tiles_for
from forcebench.kernels.triton_source import Variant

# Items × channels × nodes. Below this, no tile can save as much as the launch costs.
_WORTH_A_SEARCH = 200_000_000
_REPEATS = 5
# A smaller gain may be noise, which should not decide the last digits of a result.
_CLEARLY_FASTER = 0.95

_chosen: dict[tuple[Program, Variant, torch.device], Tile] = {}


def chosen_tile(
    program: Program,
    variant: Variant,
    items: int,
    device: torch.device,
    run: Callable[[Tile], None],
) -> Tile:
    """`run` does the call that is due. Each run overwrites the outputs, so it can be repeated."""
    tiles = _tiles(program, variant.real_bytes, variant.channels)
    if items * variant.channels * len(program.nodes) < _WORTH_A_SEARCH:
        return tiles[0]
    if (key := (program, variant, device)) not in _chosen:
        if wanted_kernels.get() is not None:
            for tile in tiles[1:]:
                run(tile)
            return tiles[0]
        if (gpu := _timeable(device)) is None:
            return tiles[0]

        def write(path: Path) -> None:
            path.write_text(json.dumps(_fastest(tiles, run, device)))

        name = digest([gpu, source_of("kernels"), program.key, variant])
        _chosen[key] = Tile(*json.loads(cached_file(f"tiles/{name}.json", write).read_text()))
    return _chosen[key]


_tiles = cache(tiles_for)


def _timeable(device: torch.device) -> str | None:
    """The names of the device and of Triton, unless nothing can be timed there now."""
    if device.type != "cuda" or torch.cuda.is_current_stream_capturing():
        return None
    import triton

    return f"{torch.cuda.get_device_name(device)} {triton.__version__}"


def _fastest(tiles: list[Tile], run: Callable[[Tile], None], device: torch.device) -> Tile:
    best, least = tiles[0], float("inf")
    for tile in tiles:
        run(tile)  # compiles
        if (taken := _milliseconds(run, tile, device)) < _CLEARLY_FASTER * least:
            best, least = tile, taken
    return best


def _milliseconds(run: Callable[[Tile], None], tile: Tile, device: torch.device) -> float:
    stream = torch.cuda.current_stream(device)
    events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
    run(tile)  # keeps the device busy while the host launches the rest
    events[0].record(stream)
    for _ in range(_REPEATS):
        run(tile)
    events[1].record(stream)
    events[1].synchronize()
    return events[0].elapsed_time(events[1])
