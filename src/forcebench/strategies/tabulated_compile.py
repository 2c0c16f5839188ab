"""Kernels that read tables, and Inductor for everything between them."""

from forcebench.strategies.custom_op_compile import CustomOpCompile
from forcebench.strategies.tabulated import Tabulated


class TabulatedCompile(Tabulated):
    exact = CustomOpCompile


STRATEGY = TabulatedCompile
