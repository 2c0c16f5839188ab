"""`check`: are this model's derivatives right, and if not, why not?"""

from contextlib import nullcontext

import torch
from ase.calculators.calculator import BaseCalculator
from torch import nn

from forcebench._torch.isolation import isolated
from forcebench.checking.adapters import AtomsModel, CalculatorModel, is_calculator
from forcebench.checking.continuity import check_continuity
from forcebench.checking.derivatives import DerivativeCheck
from forcebench.checking.equivalence import check_equivalence
from forcebench.checking.first_calls import try_out
from forcebench.checking.model_under_test import ModelUnderTest
from forcebench.checking.report import Report
from forcebench.checking.strategy import check_strategy
from forcebench.checking.strategy_under_test import StrategyUnderTest
from forcebench.checking.structures import DEFAULT_ELEMENTS, ProbeStructures
from forcebench.checking.suspects import name_of
from forcebench.core.declared import cutoff_of, declared_elements
from forcebench.core.frames import Structures, frames_of
from forcebench.errors import InputError
from forcebench.strategies import load_strategy
from forcebench.verify.tolerances import FLOAT32_DIFFERENCES

__all__ = ["DEFAULT_ELEMENTS", "AtomsModel", "check"]


def check(
    model: nn.Module | BaseCalculator,
    strategy: str = "eager",
    *,
    structures: Structures | None = None,
    dtype: torch.dtype | None = None,
    seed: int = 0,
) -> Report:
    """Check forces, stress, Hessian-vector products and parameter gradients, on copies of `model`.

    The model is judged by finite differences of its energy: in float64, or in float32 if it casts
    to that. It is then run under `strategy`, in `dtype` (default: its own), and judged against
    itself. Of an ASE calculator, the energy, forces and stress are checked.

    `structures` are checked beside the built-in ones, and give those their elements. Without any,
    the elements are `model.elements`, or else hydrogen and oxygen.
    """
    report = Report(type(model).__name__, strategy, "")
    if is_calculator(model):
        if dtype is not None:
            raise InputError("a calculator is checked as it is, so it takes no dtype")
        model, dtype = CalculatorModel(model), torch.float64
    if not isinstance(model, nn.Module):
        raise InputError(
            f"model must be a torch.nn.Module or an ASE calculator, not {type(model).__name__}"
        )
    load_strategy(strategy)
    if isinstance(model, AtomsModel) and strategy != "eager":
        raise InputError(
            f"{strategy} needs a model that takes a Batch, and {report.model} does not"
        )
    given = frames_of(structures or [])
    probes = ProbeStructures(cutoff_of(model), declared_elements(model), given, seed)
    # The caller's modes do not reach the check, nor the check the caller's random numbers.
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
    ):
        tested = ModelUnderTest(model, probes, report)
        dtype = dtype or tested.copies.dtype
        if dtype not in (torch.float32, torch.float64):
            raise InputError(f"dtype must be torch.float32 or torch.float64, not {dtype}")
        # Generators of its own would double the time of every op.
        with isolated(seed) if tested.draws_random_numbers() else nullcontext():
            try_out(tested, dtype)
            report.dtype = name_of(tested.precision if tested.is_calculator else dtype)
            _run(tested, dtype)
    return report


def _run(tested: ModelUnderTest, dtype: torch.dtype) -> None:
    if not DerivativeCheck(tested).run():
        return
    check_equivalence(tested)
    check_continuity(tested)
    if tested.precision == torch.float32:
        tested.report.notes.append(
            "The model cannot be had in float64, so it was judged at its own precision. A "
            f"derivative that is off by less than {FLOAT32_DIFFERENCES:.1%} cannot be told from a "
            "right one, nor can rounding that every call shares."
        )
    check_strategy(StrategyUnderTest(tested, tested.report.strategy, dtype))
