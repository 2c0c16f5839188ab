"""`python interpreted.py PYTEST_ARGUMENTS`: tests with every kernel in Triton's interpreter.

Triton chooses between compiling and interpreting when it is imported, so this needs a process.
"""

import os
import sys

os.environ["TRITON_INTERPRET"] = "1"

import numpy as np
import pytest
import triton.language as tl
from scipy.special import erfc
from triton.language.extra import libdevice
from triton.runtime.interpreter import TensorHandle

from forcebench.kernels import cpu, gpu
from forcebench.kernels.tiles import Tile


def elementwise(function):
    def apply(x):
        values = function(x.handle.data).astype(x.handle.data.dtype)
        return tl.tensor(TensorHandle(values, x.handle.dtype), x.type)

    return apply


def one_large_tile(program, variant, *_):
    """The interpreter's time goes by instances and turns of loops, and hardly by their size."""
    lanes = 1 << (variant.channels - 1).bit_length() if program.channelled else 2
    return Tile(1024, lanes, 32 * lanes)


# The interpreter has no library of functions.
for name, function in {"sqrt_rn": np.sqrt, "exp": np.exp, "erfc": erfc, "tanh": np.tanh}.items():
    setattr(libdevice, name, elementwise(function))
gpu.serves = lambda tensor: True
gpu.chosen_tile, gpu.piece_length = one_large_tile, lambda items: 1
del cpu.launch
# It also computes the lanes that are masked, from zeros.
sys.exit(pytest.main(["-W", "ignore::RuntimeWarning", "-p", "no:cacheprovider", *sys.argv[1:]]))
