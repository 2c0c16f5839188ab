"""Runs in PopTorch's interpreter: Python 3.8, torch 2.0.1, and no forcebench.

Without an argument it describes the IPU. With the path of an exported graph, it answers each list
of arrays on its input with the graph's outputs.
"""

from __future__ import annotations

import io
import os
import runpy
import sys
from typing import IO, Any

import numpy as np


def send(pipe: IO[bytes], arrays: list[Any]) -> None:
    archive = io.BytesIO()
    np.savez(archive, *arrays)
    pipe.write(len(archive.getvalue()).to_bytes(8, "little") + archive.getvalue())
    pipe.flush()


def receive(pipe: IO[bytes]) -> list[Any] | None:
    size = int.from_bytes(pipe.read(8), "little")
    return list(np.load(io.BytesIO(pipe.read(size))).values()) if size else None


def main(arguments: list[str]) -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever PopTorch prints goes to the log

    import poptorch
    import torch

    # Without hardware PopTorch can emulate an IPU, and that time would mean nothing.
    if not poptorch.ipuHardwareIsAvailable():
        sys.exit("there is no IPU")
    if not arguments:
        answers.write(
            f"IPU{poptorch.ipuHardwareVersion()}, PopTorch {poptorch.__version__}".encode()
        )
        answers.flush()
        return
    options = poptorch.Options()
    options.useIpuModel(False)
    model = poptorch.inferenceModel(runpy.run_path(arguments[0])["Forces"]().eval(), options)
    while arrays := receive(sys.stdin.buffer):
        send(answers, [x.numpy() for x in model(*map(torch.from_numpy, arrays))])


if __name__ == "__main__":
    main(sys.argv[1:])
