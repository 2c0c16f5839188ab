"""Runs a program on a CUDA device, as Triton kernels."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cache, reduce
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
from torch import Tensor

from forcebench._torch.dispatch import zero_each
from forcebench.core.cache import cached_file
from forcebench.errors import Unavailable
from forcebench.kernels.dry_run import wanted_kernels
from forcebench.kernels.groups import checked, groups
from forcebench.kernels.program import OWN_ROW, Program
from forcebench.kernels.registry import real_bytes
from forcebench.kernels.schedule import Kind, layouts, piece_length
from forcebench.kernels.tiles import Tile, tile_for
from forcebench.kernels.triton_build import Specialisation, compile_kernel, functions_in
from forcebench.kernels.triton_source import MERGE_TILE, Variant, generate, indexed

# Triton 3.10 turns fusion off, and checks of overflow cost time to compile even without `debug`.
_OPTIONS = {"enable_fp_fusion": True, "sanitize_overflow": False}
# Without a limit the assembler picks its own, and spills a word or two to get down to 48.
_MERGE_REGISTERS = 128
_POINTERS = {
    torch.float32: "*fp32",
    torch.float64: "*fp64",
    torch.int32: "*i32",
    torch.int64: "*i64",
}
_LARGEST_NARROW = 2**31 - 1
# Instances that keep every multiprocessor busy.
_ENOUGH = 4096
# Beyond this many, each takes several tiles in turn, as starting one costs time too.
_SHORTEST_GRID, _LONGEST_SPAN = 4 * _ENOUGH, 8


def serves(tensor: Tensor) -> bool:
    """Every choice of a GPU path asks here, so that Triton's interpreter can test them all."""
    return tensor.is_cuda


def scatters() -> bool:
    """Whether stencils add atomically, which spares a sort but varies in the last digits."""
    return not torch.are_deterministic_algorithms_enabled()


def guides(
    program: Program, inputs: Sequence[Tensor], indices: Sequence[Tensor], rows: Sequence[int]
) -> list[Tensor]:
    """What `launch` reads in place of the indices: each one checked, then each layout's groups."""
    counts = [*(x.shape[0] for x in inputs), *rows]
    narrow = []
    for tensor, index in enumerate(indices):
        limits = [n for n, uses in zip(counts, program.addressed_by, strict=True) if tensor in uses]
        narrow.append(checked(index, _extreme(torch.sym_min, limits)) if limits else index)
    grouped = []
    for layout in layouts(program, scatters()):
        for tensor in indexed(layout):
            most = _extreme(torch.sym_max, [rows[slot] for slot in layout.outputs])
            grouped += groups(narrow[tensor], most)
    return narrow + grouped


def _extreme(choose: Any, sizes: list[int]) -> int:
    """Equal symbols stay as they are, so that a compiler sees which calls are the same."""
    return reduce(lambda a, b: a if str(a) == str(b) else choose(a, b), sizes)


class Launch(NamedTuple):
    path: str
    function: Any
    instances: int
    arguments: list[Tensor | int]
    options: dict[str, Any]

    def specialised(self, capability: int) -> Specialisation:
        tensors = [x if isinstance(x, Tensor) else None for x in self.arguments]
        types = tuple("i32" if x is None else _POINTERS[x.dtype] for x in tensors)
        aligned = tuple(x is not None and not x.data_ptr() % 16 for x in tensors)
        options = tuple(self.options.items())
        return Specialisation(
            self.path, self.function.__name__, types, aligned, options, capability
        )

    def start(self) -> None:
        kernel = self.specialised(_capability(device := torch.cuda.current_device()))
        if (wanted := wanted_kernels.get()) is None:
            _loaded(kernel, device)[self.instances, 1, 1](*self.arguments)
        else:
            wanted.add(kernel)


@cache
def _capability(device: int) -> int:
    major, minor = torch.cuda.get_device_capability(device)
    return 10 * major + minor


@cache
def _loaded(kernel: Specialisation, device: int) -> Any:
    """Triton binds a binary to the device of its first launch."""
    return compile_kernel(kernel)


class Kernel:
    def __init__(self, program: Program, variant: Variant, tile: Tile) -> None:
        self.program, self.variant, self.tile = program, variant, tile
        self.layouts = layouts(program, variant.scatter)
        text, name, self._instances = generate(program, variant, tile)
        self._path = _written(text)
        functions = functions_in(self._path)
        self._passes, self._tails = functions[name], functions.get(f"{name}_tails")

    def __call__(
        self, items: int, inputs: list[Tensor], guides: list[Tensor], outputs: list[Tensor]
    ) -> None:
        if zeroed := list(self._zeroed(items, outputs)):
            zero_each(zeroed)
        if items:
            with torch.cuda.device_of(inputs[0]):
                for one in self.launches(items, inputs, guides, outputs):
                    one.start()
        if wanted_kernels.get() is not None:
            for y in outputs:
                y.fill_(1)

    def _zeroed(self, items: int, outputs: list[Tensor]) -> Iterator[Tensor]:
        for layout in self.layouts:
            for y in (outputs[slot] for slot in layout.outputs):
                if layout.kind is Kind.SCATTERED or not items:
                    yield y
                elif layout.kind is Kind.OWN and len(y) > items:
                    yield y[items:]

    def launches(
        self, items: int, inputs: list[Tensor], guides: list[Tensor], outputs: list[Tensor]
    ) -> Iterator[Launch]:
        program, tile, length = self.program, self.tile, piece_length(items)
        tiles = -(-items // (tile.rows * (1 if program.channelled else tile.lanes)))
        span = min(max(tiles // _SHORTEST_GRID, 1), _LONGEST_SPAN)
        named: dict[str, Any] = {"items": items, "length": length, "span": span}
        for name, tensors in (("in", inputs), ("out", outputs), ("index", guides)):
            named |= {f"{name}{slot}": x for slot, x in enumerate(tensors)}
        grouped = iter(guides[len(program.index_widths) :])
        instances = merged = 0
        for number, layout in enumerate(self.layouts):
            blocks, tails = -(-tiles // span), 0
            if layout.kind is Kind.GROUPED:
                for tensor in indexed(layout):
                    for name in ("keys", "order", "starts"):
                        named[f"{name}{number}_{tensor}"] = next(grouped)
                    named[f"tails{number}_{tensor}"] = tails
                    tails += -(-items * program.index_widths[tensor] // length)
                for slot in layout.outputs:
                    named[f"rows{slot}"], *shape = outputs[slot].shape
                    named[f"tail{slot}"] = outputs[slot].new_empty(tails, *shape)
                rows = named[f"groups{number}"] = max(len(outputs[slot]) for slot in layout.outputs)
                blocks, merged = -(-(rows + tails) // tile.rows), merged + rows * bool(tails)
            named[f"blocks{number}"] = blocks
            instances += blocks * self._instances[number]

        def launch(function: Any, count: int, **options: int) -> Launch:
            arguments = [named[name] for name in function.arg_names]
            return Launch(self._path, function, count, arguments, _OPTIONS | options)

        if instances:
            yield launch(self._passes, instances, num_warps=tile.warps)
        if merged:
            widest = max(y.shape[1:].numel() for y in outputs)
            named["shares"] = min(-(-_ENOUGH // merged), -(-widest // MERGE_TILE.lanes))
            count = merged * named["shares"]
            yield launch(self._tails, count, num_warps=MERGE_TILE.warps, maxnreg=_MERGE_REGISTERS)


kernel_for = cache(Kernel)


def launch(
    program: Program,
    items: int,
    channels: int,
    inputs: list[Tensor],
    indices: list[Tensor],
    outputs: list[Tensor],
) -> None:
    """The program's `indices` may be followed by their `guides`."""
    tensors, count = inputs + outputs, len(program.index_widths)
    uses = zip(tensors, program.addressed_by, strict=True)
    if any(len(x) < items for x, tensors_used in uses if OWN_ROW.tensor in tensors_used):
        raise IndexError("a kernel's index points outside its tensor")
    given = indices[count:] or guides(program, inputs, indices, [len(y) for y in outputs])
    # By what was given, as a compiled graph keeps the choice that it was traced with.
    scatter = len(given) == count + 3 * sum(len(indexed(x)) for x in layouts(program, True))
    variant = Variant(
        real_bytes(inputs[0].dtype), channels, _is_wide(program, items, inputs, outputs), scatter
    )
    tile = tile_for(program, variant.real_bytes, channels)
    kernel_for(program, variant, tile)(items, inputs, given, outputs)


def _is_wide(program: Program, items: int, inputs: list[Tensor], outputs: list[Tensor]) -> bool:
    tails = (items // piece_length(items) + 1) * sum(program.index_widths)
    sizes = [x.numel() for x in inputs] + [
        max(len(y), tails) * y.shape[1:].numel() for y in outputs
    ]
    return max(sizes) > _LARGEST_NARROW


def _written(source: str) -> str:
    if not find_spec("triton"):
        raise Unavailable("the GPU kernels need Triton, which a CUDA build of torch brings along")
    name = f"kernels/{hashlib.sha256(source.encode()).hexdigest()[:32]}.py"
    return str(cached_file(name, lambda partial: partial.write_text(source)).absolute())
