"""What both depths of `accelerate` share: when to prove, when to give up, and what to say."""

import threading
from collections.abc import Callable, Sequence

import torch
from torch import nn

from forcebench._torch.calls import has_hooks
from forcebench._torch.dispatch import is_traced, is_transformed
from forcebench.errors import InputError, Unavailable, Unsupported
from forcebench.guard import ModelGuard
from forcebench.integrations import Package, say
from forcebench.verify.comparison import worst
from forcebench.verify.verdict import Verdict


class ProvedCall:
    def __init__(self, model: nn.Module, package: Package | None) -> None:
        self._model, self._name = model, type(model).__name__
        self._upstream = f"{package.name} {package.version()}" if package else "its own modules"
        self._refused, self._said, self._lock = False, set[str](), threading.Lock()
        self._doubts = self._calls_to_wait = 0

    def _serves(self, model: nn.Module) -> bool:
        """A trace is an export, and a twin has other tensors: both get the plain model."""
        return model is self._model and not (self._refused or is_traced())

    def _require_usual_context(self) -> None:
        if has_hooks(self._model):
            raise Unsupported("it has hooks, which only the package's own forward calls")
        if is_transformed() or torch.is_inference_mode_enabled():
            raise Unsupported("they are inside torch.func, forward mode or inference mode")
        if torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda"):
            raise Unsupported("there are no kernels for mixed precision")
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            raise Unsupported("a CUDA graph is being captured")

    def _proof_is_due(self) -> bool:
        self._calls_to_wait, waited = max(self._calls_to_wait - 1, 0), self._calls_to_wait
        return not waited

    def _accepts(self, verdict: Verdict, replaced: str) -> bool:
        if verdict.reason:
            raise Unsupported(
                f"our results differ from those of {self._upstream} in {verdict.reason}"
            )
        if verdict.ok:
            say(
                f"replaced {replaced}; outputs and gradients equal those of {self._upstream} "
                f"to {worst(verdict.errors.values()):.0e}"
            )
        else:
            self._say_once(
                f"{self._name} runs as before until a batch can prove it: {verdict.doubt}"
            )
            # A proof costs several steps, so each waits twice as long as the last.
            self._calls_to_wait, self._doubts = 2**self._doubts - 1, self._doubts + 1
        return verdict.ok

    def _pass_over(self, error: Exception) -> None:
        self._say_once(f"some calls of {self._name} run as before: {cause_of(error)}")

    def _refuse(self, error: Exception) -> None:
        self._refused = True
        self._say_once(f"{self._name} runs as before: {cause_of(error)}")

    def _say_once(self, line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            say(line)


def guard_of(
    model: nn.Module,
    set_by_each_call: Sequence[str] = (),
    is_built_in: Callable[[str], bool] = lambda path: False,
) -> ModelGuard:
    """Only the weights' values may move, and the mode, which each call reads anew."""
    modes = [f"{path}.training".lstrip(".") for path, _ in model.named_modules()]
    return ModelGuard(model, {*modes, *set_by_each_call}).remember(
        lambda path, x: not isinstance(x, nn.Parameter) or is_built_in(path), by_identity=True
    )


def cause_of(error: Exception) -> str:
    if isinstance(error, Unsupported | Unavailable | InputError):
        return str(error)
    detail = " ".join(str(error).split())[:200]
    return f"it is not as forcebench expects ({type(error).__name__}: {detail})"
