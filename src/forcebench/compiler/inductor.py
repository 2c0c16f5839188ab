"""From a joint trace to Inductor's source code for a forward and a backward graph."""

from typing import Any

import torch
from torch._functorch.compile_utils import fx_graph_cse
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext, tracing
from torch._inductor import config
from torch._inductor.compile_fx import compile_fx_inner
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.virtualized import V
from torch.fx import Graph, GraphModule

from forcebench.compiler.inputs import Inputs
from forcebench.compiler.trace import Sizes, output_names, trace

aten = torch.ops.aten

_OPTIONS = {
    "fx_graph_cache": False,  # our own cache also spares the trace
    "size_asserts": False,
    "comprehensive_padding": False,
    "cpp.dynamic_threads": True,
}


def compile_graphs(inputs: Inputs, stress: bool, sizes: Sizes) -> dict[str, Any]:
    """Plain data that `torch.load(weights_only=True)` can read back."""
    with config.patch(_OPTIONS):
        traced = trace(inputs, stress, sizes, _decompositions())
        joint, outputs = traced.graph, len(output_names(stress))
        _drop_aliases(joint.graph)
        with V.set_fake_mode(traced.fake_mode), tracing(TracingContext(traced.fake_mode)):
            if inputs.differentiated:
                forward, backward = _partition(joint, len(inputs.tensors), outputs)
                artefact = {
                    "backward_inputs": _backward_inputs(forward, backward, outputs),
                    "forward": _compile(forward),
                    "backward": _compile(backward),
                }
            else:
                artefact = {"forward": _compile(GraphModule(joint, fx_graph_cse(joint.graph)))}
    return {**artefact, "guard": traced.guard()}


def _decompositions() -> dict[Any, Any]:
    return dict(select_decomp_table())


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
    saved = forward.graph.output_node().args[0][outputs:]  # type: ignore[index]
    places = {f"tangents_{slot}": slot for slot in range(outputs)}
    places |= {node.name: outputs + slot for slot, node in enumerate(saved)}  # type: ignore[union-attr, arg-type]
    return [places[node.name] for node in backward.graph.find_nodes(op="placeholder")]


def _compile(module: GraphModule) -> dict[str, Any]:
    output = module.graph.output_node()
    values = [getattr(result, "meta", {}).get("val") for result in output.args[0]]  # type: ignore[union-attr]
    # The backward graph is compiled for the strides in the trace, so the forward must keep them.
    strides = [value.stride() if isinstance(value, torch.Tensor) else None for value in values]
    output.meta["original_output_strides"] = strides
    output.meta["user_visible_output_idxs"] = [k for k, s in enumerate(strides) if s is not None]
    examples = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]
    with torch.no_grad():
        compiled: Any = compile_fx_inner(module, examples)
    return {"source": compiled.source_code, "constants": dict(compiled.constants or {})}
