"""The whole Hessian of the energy in the positions."""

import torch
from torch import nn

from forcebench.gate.probe import Case
from forcebench.preparing import Prepared
from forcebench.preparing.hessian import row_blocks
from forcebench.tasks.hvp import HessianVector
from forcebench.verify.comparison import Quantities


class Hessian(HessianVector):
    """Its product with a random direction holds every entry, and costs the reference one row."""

    def step(self, fast: nn.Module, case: Case) -> Quantities:
        if isinstance(fast, Prepared) and (own := fast._strategy.own_hessian):
            positions = case.batch.positions.detach().requires_grad_()
            forces = fast(case.batch.moved(positions))["forces"]
            return {"hessian": own(forces, positions).reshape(positions.numel(), -1)}
        return {"hessian": torch.cat(list(row_blocks(fast, case.batch)))}

    def checked(self, fast: nn.Module, case: Case) -> Quantities:
        product = self.step(fast, case)["hessian"].double() @ case.direction.double().flatten()
        return super().step(fast, case) | {"hvp": product.view_as(case.direction)}

    def expected(self, eager: nn.Module, case: Case) -> Quantities:
        return super().step(eager, case)
