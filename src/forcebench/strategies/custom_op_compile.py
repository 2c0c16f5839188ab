"""Native kernels at the hot spots, and Inductor for everything between them."""

from forcebench.strategies.compile import Compile
from forcebench.strategies.custom_op import WithKernels


class CustomOpCompile(WithKernels, Compile):
    pass


STRATEGY = CustomOpCompile
