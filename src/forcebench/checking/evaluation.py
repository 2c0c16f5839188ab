"""Every checked quantity of one batch, from two calls that each end in a plain backward pass."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from forcebench.checking.adapters import CalculatorModel
from forcebench.core.batch import TENSOR_FIELDS, Batch
from forcebench.core.declared import plain_model, trainable
from forcebench.core.derivatives import Outputs
from forcebench.errors import Unavailable, Unsupported
from forcebench.verify.comparison import FORCE_LOSS, WHOLE_LOSS, Quantities
from forcebench.verify.precision import DefaultDtype


class Raised(Exception):
    """The model raised its `__cause__` on the way to `quantity`."""

    def __init__(self, quantity: str) -> None:
        self.quantity = quantity


@contextmanager
def computing(quantity: str) -> Iterator[None]:
    try:
        yield
    except (Unsupported, Unavailable, Raised):
        raise
    except Exception as error:
        raise Raised(quantity) from error


def noise(like: Tensor) -> Tensor:
    """The same for a shape in every call, and exact in float32."""
    generator = torch.Generator().manual_seed(like.numel())
    return torch.randn(like.shape, generator=generator, dtype=torch.float32).to(like.dtype)


def losses(outputs: Outputs) -> Quantities:
    """Linear in the outputs: any loss has the gradient of some such loss.

    The gradient of the force loss in the positions is the Hessian times `noise(positions)`.
    """
    terms = {name: (value.double() * noise(value)).sum() for name, value in outputs.items()}
    others = terms["energy"] + terms.get("stress", 0.0)
    return {FORCE_LOSS: -terms["forces"], WHOLE_LOSS: others - terms["forces"]}


def called(module: nn.Module, batch: Batch) -> Any:
    """As if the batch's dtype were the default one. A calculator has a dtype of its own."""
    dtype = batch.positions.dtype
    as_it_is = dtype == torch.get_default_dtype() or isinstance(
        plain_model(module), CalculatorModel
    )
    with nullcontext() if as_it_is else DefaultDtype(dtype):
        return module(batch)


def outputs_of(fast: nn.Module, batch: Batch) -> Outputs:
    with computing("forces"):
        outputs = called(fast, batch)
        return {name: outputs[name] for name in ("energy", "forces", "stress") if name in outputs}


def copied(batch: Batch) -> Batch:
    return replace(batch, **{name: getattr(batch, name).detach().clone() for name in TENSOR_FIELDS})


def evaluate(
    module: Callable[[], nn.Module], batch: Batch, hvp: bool, between: Callable[[], object]
) -> Quantities:
    """`module` gives the prepared module for each call: the same one, or a new copy.

    `between` runs after each call, before its outputs are read.
    """
    found: Quantities = {}
    for loss in (FORCE_LOSS, WHOLE_LOSS):
        fast = module()
        parameters = trainable(fast)
        fast.zero_grad()
        positions = batch.positions.detach().requires_grad_()
        outputs = outputs_of(fast, batch.moved(positions))
        between()
        if loss == FORCE_LOSS:
            found |= {name: value.detach().clone() for name, value in outputs.items()}
        with computing(FORCE_LOSS if parameters else "hvp"):
            if (value := losses(outputs)[loss]).requires_grad:
                value.backward()
        found |= {f"{loss}/{name}": _gradient(each) for name, each in parameters.items()}
        if hvp:
            found.setdefault("hvp", _gradient(positions))
        if not parameters:
            break
    return found


def _gradient(leaf: Tensor) -> Tensor:
    return torch.zeros_like(leaf) if leaf.grad is None else leaf.grad.to_dense().clone()
