"""From a joint trace to Inductor's source code for a forward and a backward graph.

No public entry takes a joint graph: github.com/pytorch/pytorch/issues/91469
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule

from forcebench._torch import private_names
from forcebench._torch.loops import one_library
from forcebench._torch.repairs import reads_after_writes, sums_of_any_length
from forcebench._torch.tracing import Trace

with private_names():
    from torch._dispatch.python import enable_python_dispatcher
    from torch._functorch.compile_utils import fx_graph_cse
    from torch._functorch.partitioners import min_cut_rematerialization_partition
    from torch._guards import TracingContext, tracing
    from torch._inductor import config
    from torch._inductor.compile_fx import compile_fx_inner
    from torch._inductor.decomposition import select_decomp_table
    from torch._inductor.virtualized import V

aten = torch.ops.aten

_OPTIONS = {
    "fx_graph_cache": False,  # our own cache also spares the trace
    "comprehensive_padding": False,
    "fallback_random": True,  # Inductor's own generator needs a pass of its front end
    "triton.mix_order_reduction": False,  # it would recompile when a size crosses its thresholds
}
# Loops that do not depend on each other share a launch, as those over each weight can.
_FEW_LAUNCHES = {"combo_kernels": True, "combo_kernels_pointwise_only": True}


@private_names()
def compile_graphs(
    trace: Callable[[dict[Any, Any]], Trace],
    device: torch.device,
    primals: int,
    outputs: int,
    stage: Callable[[str], Any],
) -> dict[str, Any]:
    """Plain data, for `torch.load(weights_only=True)`. `trace` takes the decompositions."""
    options = _OPTIONS | (_FEW_LAUNCHES if device.type == "cuda" else {})
    with config.patch(options), one_library(), sums_of_any_length(), reads_after_writes():
        with stage("tracing the model and its derivatives"):
            traced = trace(_decompositions(device))
        joint, outputs = traced.graph, outputs + len(traced.updated)
        _drop_aliases(joint.graph)
        with V.set_fake_mode(traced.fake_mode), tracing(TracingContext(traced.fake_mode)):
            if len(joint.graph.find_nodes(op="placeholder")) > primals:  # the rest are cotangents
                with stage("splitting the graph"):
                    forward, backward = _partition(joint, primals, outputs)
                places = _backward_inputs(forward, backward, outputs)
                compiled = stage("compiling the forward pass")(_compile)(forward)
                strides = [None] * outputs + list(compiled.output_strides[outputs:])
                _expect_strides(backward, [strides[place] for place in places])
                artefact = {
                    "backward_sizes": _pass_sizes(backward, traced.symbols),
                    "backward_inputs": places,
                    "forward": _code(compiled),
                    "backward": _code(stage("compiling the backward pass")(_compile)(backward)),
                }
            else:
                with stage("compiling the graph"):
                    compiled = _compile(GraphModule(joint, fx_graph_cse(joint.graph)))
                artefact = {"forward": _code(compiled)}
    return {**artefact, "guard": traced.guard(), "updated": traced.updated}


def _decompositions(device: torch.device) -> dict[Any, Any]:
    """Inductor's, except that matrix products and a CPU's sums into rows stay with ATen.

    On a CPU Inductor makes those sums atomic additions, one element at a time: several times
    slower, and different from run to run. It unrolls tiny products, at the price of a recompile
    whenever the number of atoms crosses 16.
    """
    table = dict(select_decomp_table())
    del table[aten.mm.default], table[aten.addmm.default]
    if device.type == "cpu":
        del table[aten.index_add.default]
        table[aten.index_put.default] = table[aten._unsafe_index_put.default] = _put_as_index_add
    return table


def _put_as_index_add(
    x: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool = False
) -> Any:
    index = indices[0]
    if not accumulate or len(indices) > 1 or index is None or index.dtype != torch.int64:
        return NotImplemented
    rows = values.expand(*index.shape, *x.shape[1:]).reshape(index.numel(), *x.shape[1:])
    return x.index_add(0, torch.where(index < 0, index + x.shape[0], index).flatten(), rows)


def _drop_aliases(graph: Graph) -> None:
    """Nothing is differentiated or mutated any more, so these only hide common terms."""
    for node in list(graph.nodes):
        if node.target in (aten.alias.default, aten.detach.default):
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)


def _partition(joint: GraphModule, primals: int, outputs: int) -> tuple[GraphModule, GraphModule]:
    """Splits the graph where the least has to be kept between forward and backward."""
    placeholders = joint.graph.find_nodes(op="placeholder")
    for slot, node in enumerate(placeholders):
        # The partitioner tells the two kinds of input apart by name.
        node._rename(f"primals_{slot}" if slot < primals else f"tangents_{slot - primals}")
        node.target = node.name
    joint.graph._codegen = torch.fx.graph.CodeGen()
    joint.recompile()
    examples = [node.meta["val"] for node in placeholders]
    return min_cut_rematerialization_partition(
        joint, (examples[:primals], examples[primals:]), num_fwd_outputs=outputs
    )


def _backward_inputs(forward: GraphModule, backward: GraphModule, outputs: int) -> list[int]:
    """For each input of the backward graph, its place among the forward graph's results.

    A cotangent takes the place of its output.
    """
    saved: Any = forward.graph.output_node().args[0]
    places = {f"tangents_{slot}": slot for slot in range(outputs)}
    places |= {node.name: outputs + slot for slot, node in enumerate(saved[outputs:])}
    return [places[node.name] for node in backward.graph.find_nodes(op="placeholder")]


def _expect_strides(backward: GraphModule, strides: list[Any]) -> None:
    """Inductor keeps the strides of a saved tensor only if it has no gaps, as a slice has."""
    for node, printed in zip(backward.graph.find_nodes(op="placeholder"), strides, strict=True):
        if printed is not None:
            traced = node.meta["val"]
            with traced.fake_mode as mode:
                real = [mode.shape_env.deserialize_symexpr(stride) for stride in printed]
                node.meta["val"] = traced.new_empty_strided(traced.shape, real)


def _pass_sizes(backward: GraphModule, symbols: dict[str, Any]) -> list[str]:
    """Makes every varying size a leading input: a saved tensor may show only a product of two."""
    names = [name for name, size in symbols.items() if isinstance(size, torch.SymInt)]
    with backward.graph.inserting_before(next(iter(backward.graph.nodes))):
        for place, name in enumerate(names):
            backward.graph.placeholder(f"size_{place}").meta["val"] = symbols[name]
    backward.recompile()
    return names


def _compile(module: GraphModule) -> Any:
    for node in module.graph.nodes:
        if hasattr(node.target, "overloadpacket"):  # Inductor names each loop after these
            node.meta["original_aten"] = node.target
    output = module.graph.output_node()
    values = [getattr(result, "meta", {}).get("val") for result in output.args[0]]  # type: ignore[union-attr]
    strides = [value.stride() if isinstance(value, torch.Tensor) else None for value in values]
    output.meta["original_output_strides"] = strides
    output.meta["user_visible_output_idxs"] = [k for k, s in enumerate(strides) if s is not None]
    examples = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]
    # As `compile_fx` does. Without it, torch 2.11 fails on an inverse FFT of varying size.
    with torch.no_grad(), enable_python_dispatcher():
        return compile_fx_inner(module, examples)


def _code(compiled: Any) -> dict[str, Any]:
    return {"source": compiled.source_code, "constants": dict(compiled.constants or {})}
