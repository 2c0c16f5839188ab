"""`check`: are this model's derivatives right, and if not, why not?"""

from collections.abc import Sequence
from typing import cast

import torch
from torch import nn

from forcebench.audit.copies import Copies
from forcebench.audit.model import ModelAudit
from forcebench.audit.report import Report
from forcebench.audit.scenes import Scenes
from forcebench.audit.subject import SubjectAudit
from forcebench.errors import InputError
from forcebench.frames import AtomsLike, Frame
from forcebench.strategies import load_strategy
from forcebench.tasks.probe import cutoff_of, declared_elements

DEFAULT_ELEMENTS = (1, 8)  # water


def check(
    model: nn.Module,
    strategy: str = "eager",
    *,
    structures: AtomsLike | Sequence[AtomsLike] | None = None,
    dtype: torch.dtype | None = None,
    seed: int = 0,
) -> Report:
    """Audit forces, stress, Hessian-vector products and parameter gradients, on copies of `model`.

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
    several = [structures] if hasattr(structures, "positions") else structures or []
    given = [Frame.from_atoms(each) for each in cast(Sequence[AtomsLike], several)]
    elements = sorted({int(number) for frame in given for number in frame.numbers})
    elements = elements or declared_elements(model) or list(DEFAULT_ELEMENTS)
    scenes = Scenes(cutoff_of(model), elements, given, seed)

    report = Report(type(model).__name__, strategy, str(dtype).removeprefix("torch."))
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(seed)
        audit = ModelAudit(copies, scenes, report)
        if audit.run():
            SubjectAudit(audit, strategy, dtype).run()
    return report
