"""A kernel compiled for an architecture that need not be at hand, and what its binary shows."""

import re
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import torch

from forcebench.kernels.gpu import Launch
from forcebench.kernels.triton_build import compile_kernel


class Binary(NamedTuple):
    name: str
    registers: int  # of a thread
    spilled_bytes: int  # a thread's stack and local memory
    shared_bytes: int
    atomics: int  # instructions
    asserts: bool


def compiled(launch: Launch, capability: int) -> Binary:
    """As Triton would build it for this launch, on tensors as aligned as torch allocates them."""
    import triton

    empty = [torch.empty(0, dtype=x.dtype) if torch.is_tensor(x) else x for x in launch.arguments]
    built = compile_kernel(launch._replace(arguments=empty).specialised(capability))
    with TemporaryDirectory() as folder:
        (path := Path(folder, "kernel.cubin")).write_bytes(built.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", str(path)]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    used = {name: int(value) for name, value in re.findall(r"\b([A-Z]+):(\d+)", report)}
    ptx = built.asm["ptx"]
    if f".target sm_{capability}" not in ptx:
        raise RuntimeError(f"Triton did not build {built.name} for sm_{capability}")
    return Binary(
        built.name,
        used["REG"],
        used["STACK"] + used["LOCAL"],
        built.metadata.shared,
        len(re.findall(r"\b(?:atom|red)\.", ptx)),
        "__assertfail" in ptx,
    )
