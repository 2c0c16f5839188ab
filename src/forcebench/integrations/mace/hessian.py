"""The matrix's `makers_hessian`: autograd, with the whole Hessian as `get_hessian` computes it."""

from importlib import import_module

from torch import nn

from forcebench.errors import Unsupported
from forcebench.integrations import package_of
from forcebench.integrations.mace import PACKAGE
from forcebench.strategies.eager import Eager


class OwnHessian(Eager):
    def __init__(self, model: nn.Module, stress: bool, by_rows: bool = False) -> None:
        """`by_rows` is the package's fallback, where it otherwise takes 16 rows at a time."""
        super().__init__(model, stress)
        if PACKAGE not in map(package_of, model.modules()):
            raise Unsupported("only mace-torch has a Hessian of its own")
        utils = import_module("mace.modules.utils")
        self.own_hessian = utils.compute_hessians_loop if by_rows else utils.compute_hessians_vmap
