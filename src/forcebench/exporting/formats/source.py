"""One Python file with the weights inside, which needs only NumPy and torch.

Source, and no archive, so that a static graph also loads in PopTorch's torch 2.0.
"""

import base64
import io
import math
import runpy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from forcebench._torch.dispatch import OpOverload
from forcebench.errors import Unsupported
from forcebench.exporting.formats import Runner
from forcebench.exporting.graph import ForceGraph

SUFFIX = ".py"
_START = '''"""Written by `forcebench export`: Forces()({inputs}) gives {outputs}."""

import base64
import io
import operator

import numpy as np
import torch

aten = torch.ops.aten
SHAPES = {shapes}


class Forces(torch.nn.Module):
    def __init__(self):
        super().__init__()
        for name, array in np.load(io.BytesIO(base64.b64decode(WEIGHTS))).items():
            self.register_buffer(name, torch.from_numpy(array))

    def forward(self, {inputs}):
        if {{positions.dtype, cell.dtype, shifts.dtype}} != {{{dtype}}}:
            raise TypeError("positions, cell and shifts must be {dtype}")
        {inputs} = (x.contiguous() for x in ({inputs}))'''


def require() -> None:
    """Needs nothing."""


def write(graph: ForceGraph, path: Path) -> None:
    weighted, inputs = graph.module, list(graph.shapes)
    weights = dict(weighted.named_buffers(recurse=False))
    arguments = [*(f"self.{name}" for name in weights), *inputs]
    names = dict(zip(weighted.graph.graph.find_nodes(op="placeholder"), arguments, strict=True))
    for node in weighted.graph.graph.find_nodes(op="get_attr"):
        weights[f"constant{len(names)}"] = getattr(weighted.graph, node.target)
        names[node] = f"self.constant{len(names)}"
    archive = io.BytesIO()
    np.savez(archive, allow_pickle=False, **{name: x.numpy() for name, x in weights.items()})
    lines = [
        _START.format(
            inputs=", ".join(inputs),
            outputs=", ".join(graph.outputs),
            shapes=graph.shapes,
            dtype=graph.example["positions"].dtype,
        ),
        *(f"        {line}" for line in statements(weighted.graph.graph, names, inputs[2])),
        f'\n\nWEIGHTS = "{base64.b64encode(archive.getvalue()).decode()}"\n',
    ]
    path.write_text("\n".join(lines))


def statements(graph: torch.fx.Graph, names: dict[Node, str], on_device: str) -> Iterator[str]:
    def spelled(value: Any) -> str:
        if isinstance(value, Node):
            return names[value]
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(spelled, value))}]"
        if isinstance(value, torch.device):
            return f"{on_device}.device"
        if isinstance(value, float) and not math.isfinite(value):
            return f"float('{value}')"
        return repr(value)

    last_user = {argument: node for node in graph.nodes for argument in node.all_input_nodes}
    for node in graph.nodes:
        if node.op == "output":
            yield f"return tuple({spelled(node.args[0])})"
        elif node.op == "call_function":
            names[node] = f"v{len(names)}"
            arguments = [*map(spelled, node.args)]
            arguments += [f"{key}={spelled(value)}" for key, value in node.kwargs.items()]
            yield f"{names[node]} = {_function(node.target)}({', '.join(arguments)})"
            dead = (x for x in node.all_input_nodes if x.op == node.op and last_user[x] is node)
            yield from (f"del {names[x]}" for x in dead)


def _function(target: Any) -> str:
    if isinstance(target, OpOverload) and target.namespace == "aten":
        return str(target)
    if target.__module__ == "_operator":
        return f"operator.{target.__name__}"
    if target.__module__ == "torch":
        return f"torch.{target.__name__}"
    raise Unsupported(f"the graph calls {target}, which is not part of PyTorch")


def load(path: Path) -> Runner:
    module = runpy.run_path(str(path))["Forces"]()
    return lambda inputs: module(*inputs.values())
