"""Memory and matrix multiplies, read from the profiler's events.

The profiler sits below the dispatcher's Python modes and beside the allocator, so it also sees what
compiled graphs and native kernels allocate and multiply.
"""

import gc
from collections.abc import Callable, Iterable, Iterator
from math import prod
from typing import Any

from torch.autograd.profiler import profile

from forcebench._torch.dispatch import EventType
from forcebench.targets import Usage
from forcebench.targets.heap import trimming_heap

# Where the first factor stands among the arguments. The `out=` forms have the same names.
_FIRST_FACTOR = {
    **dict.fromkeys(["aten::mm", "aten::bmm", "aten::mv", "forcebench::matmul"], 0),
    **dict.fromkeys(["aten::addmm", "aten::baddbmm", "aten::addbmm", "aten::addmv"], 1),
}


# With shapes, the profiler keeps a small block for each tensor. These pin the holes that tensors
# leave, and the heap would grow towards the sum of all that the work ever allocated.
@trimming_heap()
def profiled_usage(work: Iterable[Callable[[], object]]) -> Usage:
    # By address, so that freeing a tensor from before the work does not count in its favour.
    sizes: dict[int, int] = {}
    alive = peak = flops = 0
    for piece in work:
        with profile(use_kineto=True, profile_memory=True, record_shapes=True) as profiler:
            piece()
            gc.collect()  # or a tensor freed between two pieces would seem to live on
        roots = profiler.kineto_results.experimental_event_tree()
        flops += _flops(roots)
        for _, address, size in sorted(_allocations(roots), key=lambda event: event[0]):
            alive -= sizes.pop(address, 0)
            if size > 0:
                sizes[address] = size
                alive += size
                peak = max(peak, alive)
    return Usage(peak, alive, flops)


def _allocations(events: Iterable[Any]) -> Iterator[tuple[int, int, int]]:
    for event in events:
        if event.tag == EventType.Allocation:
            fields = event.extra_fields
            yield event.start_time_ns, fields.ptr, fields.alloc_size
        else:
            yield from _allocations(event.children)


def _flops(events: Iterable[Any]) -> int:
    total = 0
    for event in events:
        first = _FIRST_FACTOR.get(event.name.rstrip("_"))
        if first is None:
            total += _flops(event.children)
        else:  # without its children, which may be the same product again
            left, right = (each.sizes for each in event.extra_fields.inputs[first : first + 2])
            total += 2 * prod(left) * (right[-1] if len(right) > 1 else 1)
    return total
