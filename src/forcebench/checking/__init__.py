"""`check`: are this model's derivatives right, and if not, why not?"""

import torch
from torch import nn

from forcebench.checking.model import ModelCheck
from forcebench.checking.report import Report
from forcebench.checking.strategy import StrategyCheck
from forcebench.checking.structures import ProbeStructures
from forcebench.core.declared import cutoff_of, declared_elements
from forcebench.core.frames import Structures, frames_of
from forcebench.errors import InputError
from forcebench.strategies import load_strategy
from forcebench.verify.copies import Copies

DEFAULT_ELEMENTS = (1, 8)  # water


def check(
    model: nn.Module,
    strategy: str = "eager",
    *,
    structures: Structures | None = None,
    dtype: torch.dtype | None = None,
    seed: int = 0,
) -> Report:
    """Check forces, stress, Hessian-vector products and parameter gradients, on copies of `model`.

    The model is judged in float64 by finite differences of its energy. It is then run under
    `strategy`, in `dtype` (default: its own), and judged against itself in float64.

    `structures` are checked beside the built-in ones, and give those their elements. Without any,
    the elements are `model.elements`, or else hydrogen and oxygen.
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    load_strategy(strategy)
    copies = Copies(model)
    dtype = dtype or copies.dtype
    if dtype not in (torch.float32, torch.float64):
        raise InputError(f"dtype must be torch.float32 or torch.float64, not {dtype}")
    given = frames_of(structures or [])
    elements = sorted({int(number) for frame in given for number in frame.numbers})
    elements = elements or declared_elements(model) or list(DEFAULT_ELEMENTS)
    probes = ProbeStructures(cutoff_of(model), elements, given, seed)

    report = Report(type(model).__name__, strategy, str(dtype).removeprefix("torch."))
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(seed)
        reference = ModelCheck(copies, probes, report)
        if reference.run():
            StrategyCheck(reference, strategy, dtype).run()
    return report
