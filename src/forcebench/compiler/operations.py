"""What an accelerator cannot take in a force graph: ops it lacks, and uses it refuses."""

from collections import Counter
from collections.abc import Set
from importlib.resources import files
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from forcebench._torch.tracing import core_aten_decompositions
from forcebench.compiler.inputs import Inputs
from forcebench.compiler.trace import actual_sizes, trace
from forcebench.core.batch import Batch
from forcebench.errors import InputError

# Listing `index_put` does not promise that it adds, so this form has a name of its own.
ACCUMULATING = "index_put(accumulate)"
# What PopTorch refuses even in the ops that it has.
ZERO_SIZED = "zero-sized tensor"
NORM_STATISTICS = "native_layer_norm's mean or rstd"
FLOAT64 = "float64 in a float32 graph"
# Bookkeeping that a tracer does itself.
_FREE = {"alias", "empty", "empty_strided", "lift_fresh", "lift_fresh_copy"}
_PUBLIC_NAMES = {"_to_copy": "to", "_unsafe_index_put": "index_put"}


def read_operations(path: Path | None = None) -> frozenset[str]:
    """Names between spaces, commas or lines, as `add`, `aten::add` or `aten.add.Tensor`."""
    source = path or files(__package__).joinpath("poptorch_ops.txt")
    try:
        text = source.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read the list of ops {path} as UTF-8 text: {error}") from None
    lines = (line.partition("#")[0].replace(",", " ") for line in text.splitlines())
    names = frozenset(_plain_name(word) for line in lines for word in line.split())
    if not any(hasattr(torch.ops.aten, name) for name in names):
        raise InputError(f"{path} names no aten op, such as add or aten::gather")
    return names


def _plain_name(spelling: str) -> str:
    name = spelling.replace("::", ".").removeprefix("torch.ops.").removeprefix("aten.")
    name = name.partition(".")[0]
    name = name if name.endswith("__") else name.removesuffix("_")
    return _PUBLIC_NAMES.get(name, name)


def missing(graph: torch.fx.Graph, available: Set[str]) -> Counter[str]:
    """How often each op that is not available occurs."""
    names = (_name_of(node) for node in graph.nodes if hasattr(node.target, "namespace"))
    return Counter(name for name in names if name not in available and name not in _FREE)


def _name_of(node: Any) -> str:
    if node.target.namespace != "aten":
        return node.target.name()
    name = _plain_name(str(node.target))
    adds = name == "index_put" and (any(node.args[3:4]) or node.kwargs.get("accumulate"))
    return ACCUMULATING if adds else name


def against_poptorch(graph: torch.fx.Graph) -> Counter[str]:
    """How often the graph has each op that PopTorch lacks, and each thing that it refuses."""
    found = missing(graph, read_operations())
    results = graph.output_node().all_input_nodes
    is_float32 = any(x.dtype == torch.float32 for node in results for x in _tensors_of(node))
    for node in graph.nodes:
        # An op with several results may leave some empty; those in use have nodes of their own.
        tensors = _tensors_of(node)
        found[ZERO_SIZED] += any(x.numel() == 0 for x in tensors)
        found[FLOAT64] += is_float32 and any(x.dtype == torch.float64 for x in tensors)
        if node.target is torch.ops.aten.native_layer_norm.default:
            found[NORM_STATISTICS] += any(user.args[1] != 0 and user.users for user in node.users)
    return +found


def _tensors_of(node: torch.fx.Node) -> list[Tensor]:
    return [value] if isinstance(value := node.meta.get("val"), Tensor) else []


def ordinary_graph(model: nn.Module, batch: Batch, stress: bool, core: bool) -> torch.fx.Graph:
    """What autograd runs or, with `core`, what PyTorch's standard decompositions make of that."""
    with torch.no_grad():
        inputs = Inputs.gather(model, batch.ready_for(model))
    table = dict(core_aten_decompositions()) if core else {}
    return trace(inputs, stress, actual_sizes(inputs), table, symbolic=False).graph.graph
