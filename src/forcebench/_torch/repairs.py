"""Changes to Inductor, in force only while we compile, and only on that thread.

The causes are in `codegen/cpp.py`, `codegen/cpp_wrapper_cpu.py` and `scheduler.py` of
github.com/pytorch/pytorch/tree/v2.13.0/torch/_inductor
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch

from forcebench._torch import private_names
from forcebench._torch.patching import patched

with private_names():
    from torch._functorch import config as aot_config
    from torch._inductor.codegen.cpp import CppKernel
    from torch._inductor.codegen.cpp_wrapper_cpu import CppWrapperCpu
    from torch._inductor.dependencies import StarDep, WeakDep
    from torch._inductor.scheduler import SchedulerNode
    from torch._inductor.virtualized import V


def sums_of_any_length() -> AbstractContextManager[Any]:
    """Inductor sums over 4,096 terms in a cascade, and recompiles when a size crosses that line.

    The cascade is right for any length, so the choice needs no guard.
    """

    def unguarded(choose: Any, *arguments: Any, **options: Any) -> bool:
        with V.graph.sizevars.shape_env.suppress_guards():
            return choose(*arguments, **options)

    return patched(CppKernel, "need_use_acc_helper", unguarded)


def reads_after_writes() -> AbstractContextManager[Any]:
    """Keeps a loop behind the in-place scatter whose result it reads.

    To fuse loops of different shapes, Inductor's CPU backend works out a loop's reads again, and
    forgets which of them follow a mutation (torch 2.11, 2.13). The loop may then be moved ahead
    of the scatter and read zeros, which made DPA-3's parameter gradients silently wrong.
    """

    def remembering(recompute: Any, node: SchedulerNode, *arguments: Any, **options: Any) -> None:
        orderings = [read for read in node.read_writes.reads if isinstance(read, StarDep | WeakDep)]
        recompute(node, *arguments, **options)
        accesses = node.read_writes
        for ordering in orderings:
            accesses = accesses.with_read(ordering)
        node.set_read_writes(accesses.rename(node.mutation_renames))

    return patched(SchedulerNode, "recompute_size_and_body", remembering)


@contextmanager
def repaired_torch_compile() -> Iterator[None]:
    """`reads_after_writes`, around a call of what `torch.compile` returned.

    The backward graph is compiled at once, and neither graph is cached among the faulty ones.
    """
    with (
        reads_after_writes(),
        aot_config.patch(force_non_lazy_backward_lowering=True),
        torch.compiler.config.patch(cache_key_tag="reads_after_writes"),  # type: ignore[attr-defined]
    ):
        yield


def inputs_always_checked() -> AbstractContextManager[Any]:
    """A package reads any dtype and strides as the ones it was built for, unless a variable is set.

    It may be loaded where forcebench is not, so the check is switched on inside it.
    """

    def with_checks(generate: Any, wrapper: Any) -> None:
        wrapper.prefix.writeline('#define getenv(name) "1"')
        generate(wrapper)
        wrapper.prefix.writeline("#undef getenv")
        if torch.__version__ < "2.13":
            wrapper.prefix.splice(_equal_sizes_checked())

    return patched(CppWrapperCpu, "generate_input_output_runtime_checks", with_checks)


def _equal_sizes_checked() -> str:
    """Torch 2.11 takes a size from the first input that has it, and reads past a shorter one."""
    first: dict[Any, str] = {}
    equalities = ["true"]
    for place, tensor in enumerate(V.graph.graph_inputs.values()):
        for axis, size in enumerate(tensor.get_size()):
            here = f"size_of(inputs[{place}], {axis})"
            equalities.append(f"{first.setdefault(size, here)} == {here}")
    return f"""
        static int64_t size_of(AtenTensorHandle tensor, int64_t axis) {{
            int64_t size;
            AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_get_size(tensor, axis, &size));
            return size;
        }}
        static void check_with_sizes(AtenTensorHandle* inputs, AtenTensorHandle* outputs) {{
            __check_inputs_outputs(inputs, outputs);
            if (!({" && ".join(equalities)}))
                throw std::runtime_error("the inputs differ in a size that they share");
        }}
        #define __check_inputs_outputs check_with_sizes
    """
