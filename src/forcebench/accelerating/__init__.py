"""`accelerate`: a package's own model on our kernels. `docs/accelerate.md` is the guide.

`launching` imports this before the trainer has set up its threads, so torch waits for the call.
"""

from pkgutil import resolve_name
from types import MethodType
from typing import TypeVar

from forcebench.errors import Unsupported
from forcebench.integrations import PACKAGES, package_of, say
from forcebench.strategies import require_strategy

Module = TypeVar("Module")


def accelerate(model: Module, strategy: str = "auto", *, strict: bool = False) -> Module:
    """The same object, whose calls now run on forcebench's kernels.

    `model` is mace-torch's, TorchMD-Net's or deepmd-kit's own, any model with an e3nn convolution,
    a module that holds such models, or deepmd-kit's `DP` calculator.
    A mesh calculator of torch-pme keeps its k-space filter instead.
    Its parameters, `state_dict`, arguments and outputs stay as they are, and a copy, a pickle or a
    script of it is the plain model. The first call is checked against the package's own forward,
    and so are later ones, ever more rarely. If the two disagree, or a model or a call is not
    covered, it runs as before and the reason is printed. With `strict` the first raises
    `WrongDerivative`, and the others `Unsupported`.
    """
    from torch import jit, nn

    from forcebench._torch.calls import divert_calls
    from forcebench.accelerating.by_method import OverriddenCall
    from forcebench.accelerating.by_module import ReplacedCall, models_in
    from forcebench.accelerating.calls import AcceleratedCall
    from forcebench.accelerating.hidden import accelerate_calculator
    from forcebench.integrations.common.overrides import overrides_for

    require_strategy(strategy)
    if not isinstance(model, nn.Module):
        accelerate_calculator(model, strategy, strict)
        return model
    known = [(module, package) for module in model.modules() if (package := package_of(module))]
    for module, package in known:
        default = AcceleratedCall if package.adapter else ReplacedCall
        call = resolve_name(package.call) if package.call else default
        call = OverriddenCall if overrides_for(module) else call
        divert_calls(module, MethodType(call(module, package, strategy, strict), module))
    others = [] if known else list(models_in(model))
    for module in others:
        divert_calls(module, MethodType(ReplacedCall(module, None, strategy, strict), module))
    if not (known or others):
        names = ", ".join(package.name for package in PACKAGES.values())
        reason = f"it is no model of {names}, and holds no e3nn convolution"
        if isinstance(model, jit.ScriptModule):
            reason = "TorchScript hides its modules"
        leave_as_before(type(model).__name__, reason, strict)
    return model


def leave_as_before(name: str, reason: str, strict: bool) -> str:
    """For a model that we do not know. Returns what it has said."""
    if strict:
        raise Unsupported(f"{name} would run as before, which strict forbids: {reason}")
    say(line := f"{name} runs as before: {reason}")
    return line
