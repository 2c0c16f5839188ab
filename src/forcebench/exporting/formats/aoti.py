"""An AOTInductor package: machine code for this kind of processor, loadable from Python or C++."""

from pathlib import Path
from tempfile import TemporaryDirectory

from forcebench._torch.tracing import aoti_compile_and_package, aoti_load_package
from forcebench.core.progress import stage
from forcebench.exporting.formats import Runner
from forcebench.exporting.graph import ForceGraph
from forcebench.kernels.build import compiler

SUFFIX = ".pt2"


def require() -> None:
    compiler()


def write(graph: ForceGraph, path: Path) -> None:
    from forcebench._torch.repairs import (
        inputs_always_checked,
        reads_after_writes,
        sums_of_any_length,
    )

    # Inductor insists on the suffix, which a file under construction lacks.
    with (
        TemporaryDirectory(dir=path.parent) as folder,
        reads_after_writes(),
        sums_of_any_length(),
        inputs_always_checked(),
        stage("compiling the package"),
    ):
        package = Path(folder) / f"model{SUFFIX}"
        aoti_compile_and_package(graph.program(), package_path=str(package))
        package.replace(path)


def load(path: Path) -> Runner:
    loaded = aoti_load_package(str(path))
    return lambda inputs: loaded(*inputs.values())
