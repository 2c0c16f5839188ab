"""The Hessian of the energy in the positions, times one direction."""

import torch
from torch import nn

from forcebench.gate.probe import Case
from forcebench.tasks import Task
from forcebench.verify.comparison import Quantities


class HessianVector(Task):
    second_order = True

    def step(self, fast: nn.Module, case: Case) -> Quantities:
        positions = case.batch.positions.detach().requires_grad_()
        outputs = fast(case.batch.moved(positions))
        forces = outputs["forces"]
        if forces.requires_grad:
            (product,) = torch.autograd.grad(
                forces, positions, -case.direction, materialize_grads=True
            )
        else:
            product = torch.zeros_like(positions)  # the gate fails a derivative that is missing
        return {"energy": outputs["energy"].detach(), "forces": forces.detach(), "hvp": product}
