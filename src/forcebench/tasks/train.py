"""A loss on energies and forces, and its gradient for every parameter."""

import torch
from torch import Tensor, nn

from forcebench.core.declared import trainable
from forcebench.errors import Unsupported
from forcebench.gate.probe import Case, loss_terms
from forcebench.tasks import Task
from forcebench.verify.comparison import FORCE_LOSS, WHOLE_LOSS, Quantities


class Train(Task):
    trains = True
    second_order = True

    def configure(self, model: nn.Module) -> None:
        super().configure(model)
        if not trainable(model):
            raise Unsupported("the model has no parameter to train")

    def step(self, fast: nn.Module, case: Case, energy_weight: float = 1.0) -> Quantities:
        parameters = trainable(fast)
        for parameter in parameters.values():
            parameter.grad = None
        outputs = fast(case.batch)
        energy_term, force_term = loss_terms(outputs, case)
        loss = energy_weight * energy_term + force_term
        if loss.requires_grad:
            loss.backward()
        found = {name: outputs[name].detach() for name in ("energy", "forces")}
        for name, parameter in parameters.items():
            found[f"{WHOLE_LOSS}/{name}"] = _or_zeros(parameter.grad, parameter)
        return found

    def checked(self, fast: nn.Module, case: Case) -> Quantities:
        found = {key: value.clone() for key, value in self.step(fast, case).items()}
        # A weight of zero, and not a shorter loss, so that the graph is the one that is timed.
        for key, value in self.step(fast, case, energy_weight=0.0).items():
            if key.startswith(WHOLE_LOSS):
                found[key.replace(WHOLE_LOSS, FORCE_LOSS, 1)] = value
        return found

    def expected(self, eager: nn.Module, case: Case) -> Quantities:
        outputs = eager(case.batch)
        found = {name: outputs[name].detach() for name in ("energy", "forces")}
        parameters = trainable(eager)
        of_energy, of_forces = (
            torch.autograd.grad(term, [*parameters.values()], retain_graph=True, allow_unused=True)
            if term.requires_grad
            else [None] * len(parameters)
            for term in loss_terms(outputs, case)
        )
        for (name, like), first, second in zip(
            parameters.items(), of_energy, of_forces, strict=True
        ):
            found[f"{WHOLE_LOSS}/{name}"] = _or_zeros(first, like) + _or_zeros(second, like)
            found[f"{FORCE_LOSS}/{name}"] = _or_zeros(second, like)
        return found


def _or_zeros(gradient: Tensor | None, like: Tensor) -> Tensor:
    """Hides nothing: the gate fails zeros wherever the reference has a gradient."""
    return torch.zeros_like(like) if gradient is None else gradient
