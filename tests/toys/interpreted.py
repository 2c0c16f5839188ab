"""`python interpreted.py PYTEST_ARGUMENTS`: tests with every kernel in Triton's interpreter.

Triton chooses between compiling and interpreting when it is imported, so this needs a process.
"""

import os
import sys
from dataclasses import replace
from types import SimpleNamespace

os.environ["TRITON_INTERPRET"] = "1"

import numpy as np
import pytest
import triton.language as tl
from scipy.special import erfc
from triton.language.extra import libdevice
from triton.runtime import interpreter

from forcebench.kernels import cpu, gpu
from forcebench.kernels.tiles import Tile


def elementwise(function):
    def apply(x):
        values = function(x.handle.data).astype(x.handle.data.dtype)
        return tl.tensor(interpreter.TensorHandle(values, x.handle.dtype), x.type)

    return apply


def once_for_each_module(patch):
    patched = set()

    def patch_for_good(function):
        if function.__module__ not in patched:
            patched.add(function.__module__)
            patch(function)
        return SimpleNamespace(restore=lambda: None)

    return patch_for_good


def one_large_tile(program, real_bytes, channels):
    """The interpreter's time goes by instances and turns of loops, and hardly by their size."""
    lanes = 1 << (channels - 1).bit_length() if program.channelled else 2
    return Tile(512, lanes, 16 * lanes)


# The interpreter has no library of functions.
for name, function in {"sqrt_rn": np.sqrt, "exp": np.exp, "erfc": erfc, "tanh": np.tanh}.items():
    setattr(libdevice, name, elementwise(function))
# Most of its time would go into checking sums of integers, and into patching Triton at each call.
builder = interpreter.interpreter_builder
builder.options = replace(builder.options, sanitize_overflow=False)
interpreter._patch_lang = once_for_each_module(interpreter._patch_lang)
gpu.serves = lambda tensor: True
gpu.Launch.start = lambda x: x.function[(x.instances,)](*x.arguments, **x.options)
gpu.tile_for, gpu.piece_length = one_large_tile, lambda items: 1
del cpu.launch
# It also computes the lanes that are masked, from zeros.
sys.exit(pytest.main(["-W", "ignore::RuntimeWarning", "-p", "no:cacheprovider", *sys.argv[1:]]))
