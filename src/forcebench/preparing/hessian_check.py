"""Whether autograd's second derivative of a model is the slope of its forces.

It is not where a part of the forces is cut off from the graph, and autograd does not say so.
"""

from contextlib import suppress

import torch
from torch import Tensor, nn

from forcebench.core.batch import Batch
from forcebench.core.declared import plain_model
from forcebench.errors import InputError, Unsupported
from forcebench.preparing import prepare
from forcebench.verify import tolerances
from forcebench.verify.comparison import Quantities
from forcebench.verify.copies import Copies
from forcebench.verify.differences import Slopes
from forcebench.verify.precision import DefaultDtype
from forcebench.verify.rounding import is_rougher_than_float64, roughness

_RATTLE = 0.01  # Å
_CURE = (
    "Look for detach(), create_graph=False and once_differentiable between the positions and the "
    "forces, and for dropout, which model.eval() turns off. forcebench.check(model) says more"
)


def differentiable_forces(fast: nn.Module, batch: Batch) -> tuple[Tensor, Tensor]:
    """The positions as a leaf, and the forces on them."""
    positions = batch.positions.detach().requires_grad_()
    with torch.enable_grad():
        forces = fast(batch.moved(positions))["forces"]
    if not forces.requires_grad and batch.edges.numel():
        raise Unsupported("the model's forces cannot be differentiated: try model.train()")
    return positions, forces


def times_hessian(direction: Tensor, positions: Tensor, forces: Tensor) -> Tensor:
    if not forces.requires_grad:
        return torch.zeros_like(positions)
    try:
        return torch.autograd.grad(
            forces, positions, -direction, retain_graph=True, materialize_grads=True
        )[0]
    except RuntimeError as error:
        if type(error) not in (RuntimeError, NotImplementedError) or "memory" in str(error):
            raise
        raise Unsupported(f"the model's forces cannot be differentiated: {error}") from error


def checked_product(fast: nn.Module, batch: Batch, direction: Tensor) -> Tensor:
    """The Hessian times `direction`, if finite differences bear it out."""
    product = times_hessian(direction, *differentiable_forces(fast, batch)).cpu().double()
    if not product.isfinite().all():
        raise Unsupported("the model's second derivative is NaN or infinite at these positions")
    precision = batch.positions.dtype
    errors, unresolved = _errors(fast, batch, direction, product, precision)
    if precision == torch.float64:
        if _failed(errors, unresolved, precision) and _casts_inside(fast, batch, direction):
            precision = torch.float32
            errors, unresolved = _errors(fast, batch, direction, product, precision)
    elif _failed(errors, unresolved, precision):
        # Float32's long steps straddle kinks, as at a cosine cutoff. Not every model has float64.
        with suppress(InputError, RuntimeError), DefaultDtype(torch.float64):
            wide = prepare(Copies(plain_model(fast)).new(), "eager")
            on_host = batch.to("cpu", torch.float64), direction.cpu().double()
            errors, unresolved = _errors(wide, *on_host, product, torch.float64)
    if failed := _failed(errors, unresolved, precision):
        what = {
            "hvp": "the model's second derivative differs from finite differences of its forces",
            "forces": "the model's forces differ from the derivative of its energy",
        }
        raise Unsupported(f"{what[failed]} by {errors[failed]:.0e}, so it has no Hessian. {_CURE}")
    return product


def _errors(
    fast: nn.Module, batch: Batch, direction: Tensor, product: Tensor, precision: torch.dtype
) -> tuple[dict[str, float], set[str]]:
    """The forces are judged nearby, since on a relaxed or symmetric structure they vanish."""

    @torch.no_grad()
    def slopes(at: Batch, **claimed: Tensor) -> tuple[dict[str, float], set[str]]:
        claimed["forces"] = fast(at)["forces"].cpu().double()
        typical = {"forces": product, "hvp": product}
        each = Slopes(lambda move, _: fast(move(at)), at, claimed, typical, precision=precision)
        return each.along_positions(direction), each.unresolved

    here, unresolved = slopes(batch, hvp=product)
    nearby, hidden = slopes(batch.moved(batch.positions + _RATTLE * direction))
    return here | nearby, unresolved & {"hvp"} | hidden


def _failed(errors: dict[str, float], unresolved: set[str], precision: torch.dtype) -> str | None:
    if "hvp" in unresolved or not errors["hvp"] <= tolerances.slope_limit(precision):
        return "hvp"
    # Large reference energies can hide the energy's slope, and do not touch the Hessian.
    if "forces" not in unresolved and not errors["forces"] <= tolerances.FLOAT32_DIFFERENCES:
        return "forces"
    return None


@torch.no_grad()
def _casts_inside(fast: nn.Module, batch: Batch, direction: Tensor) -> bool:
    def along(step: float) -> Quantities:
        outputs = fast(batch.moved(batch.positions + (_RATTLE + step) * direction))
        return {name: x.cpu() for name, x in outputs.items()}

    return is_rougher_than_float64(roughness(along))
