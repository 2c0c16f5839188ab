"""An ONNX file, run by ONNX Runtime on the CPU."""

import logging
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor

from forcebench.errors import Unavailable, Unsupported
from forcebench.exporting.formats import Runner
from forcebench.exporting.graph import ForceGraph

SUFFIX = ".onnx"
_OPSET = 18


def require() -> None:
    if missing := [name for name in ("onnxruntime", "onnxscript") if not find_spec(name)]:
        raise Unavailable(f"ONNX needs a package: pip install {' '.join(missing)}")


def write(graph: ForceGraph, path: Path) -> None:
    import onnx_ir

    level = (log := logging.getLogger("torch.onnx")).level
    log.setLevel(logging.ERROR)  # it lists torchvision's missing ops
    try:
        # Not optimised, since a runtime folds constants itself.
        written = torch.onnx.export(
            graph.program(),
            input_names=list(graph.shapes),
            output_names=graph.outputs,
            opset_version=_OPSET,
            optimize=False,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise Unsupported(f"ONNX cannot express the graph: {str(cause).splitlines()[0]}") from error
    finally:
        log.setLevel(level)
    assert written is not None
    for value, shape in zip(written.model.graph.inputs, graph.shapes.values(), strict=True):
        value.shape = onnx_ir.Shape(shape)
    for node in written.model.graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths
    onnx_ir.save(written.model, path, format="protobuf")


def load(path: Path) -> Runner:
    import onnxruntime
    from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # It would plan one block for all of a run's tensors, beside the first run's: twice the memory.
    options.enable_mem_pattern = False
    options.log_severity_level = 3
    try:
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except NoKernel as error:
        cause = str(error).rpartition(" : ")[2].partition(" node with name")[0]
        raise Unsupported(f"ONNX Runtime has no kernel for this dtype: {cause}") from error

    def run(inputs: dict[str, Tensor]) -> list[Tensor]:
        arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
        return [torch.from_numpy(array) for array in session.run(None, arrays)]

    return run
