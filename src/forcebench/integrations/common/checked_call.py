"""What all accelerated calls share: when to check, when to give up, and what to say."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import torch
from torch import nn

from forcebench._torch.calls import has_hooks, plain_call
from forcebench._torch.dispatch import is_traced, is_transformed
from forcebench._torch.isolation import is_in_backward, outside_checkpoint
from forcebench.core.declared import first_tensor
from forcebench.core.progress import stage
from forcebench.errors import InputError, Unavailable, Unsupported, WrongDerivative
from forcebench.guard import ModelGuard
from forcebench.integrations import Package, say
from forcebench.integrations.common.tally import AFTER_A_CHECK, TALLIES
from forcebench.verify.comparison import worst
from forcebench.verify.verdict import Verdict

# Calls from one check to the next: as many as the run has made, within these bounds. No clock has
# a say, so a run repeats, and all ranks stop to check in the same step.
SHORTEST_GAP, LONGEST_GAP = 100, 4096

Fast = TypeVar("Fast")


class CheckedCall(ABC, Generic[Fast]):
    """Each call of a model: by the `Fast` way while that agrees with the package, or as before."""

    def __init__(self, model: nn.Module, package: Package | None, strict: bool) -> None:
        self._model, self._name, self._strict = model, type(model).__name__, strict
        self._upstream = f"{package.name} {package.version()}" if package else "its own modules"
        self._refused, self._said, self._lock = False, set[str](), threading.Lock()
        self._accepted: tuple[Fast, Callable[[], bool]] | None = None
        self._reason = "a checkpoint recomputes a call that was not checked"  # if `_fast` is None
        self._disagreed, self._tally = False, TALLIES[self._name]
        self._calls = self._agreed_at = self._next_check = self._doubts = 0

    @abstractmethod
    def _bound(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[], Any] | None:
        """This call by the way that `_fast` gives. Raises for a call that is not covered."""

    @abstractmethod
    def _build(self) -> Fast | None: ...

    @abstractmethod
    def _compare(self, fast: Fast, call: Any, first: bool) -> Verdict: ...

    @abstractmethod
    def _accept(self, fast: Fast) -> tuple[str, Callable[[], bool]]:
        """What is replaced, and a test for whether the model is still as it is now."""

    def __call__(self, model: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        # A trace is an export, and a view has other tensors: both get the plain model.
        if model is not self._model or is_traced():
            return plain_call(model)(*args, **kwargs)
        if not self._refused:
            self._calls += 1
            try:
                self._require_usual_context()
                bound = self._bound(args, kwargs)
            except Exception as error:  # bad arguments get the package's own error
                if not self._strict:
                    self._say_once(f"some calls of {self._name} run as before: {cause_of(error)}")
                return self._as_before(cause_of(error), args, kwargs)
            if bound:
                self._tally.on_kernels += 1
                result = bound()
                if self._calls == self._agreed_at and first_tensor(self._model).is_cpu:
                    for action in AFTER_A_CHECK:
                        action()
                return result
        return self._as_before(self._reason, args, kwargs)

    def _as_before(self, reason: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # At every call, so that a trainer which skips a failed batch cannot go on.
        if self._strict and self._disagreed:
            raise WrongDerivative(f"{self._name}: {reason}")
        if self._strict:
            raise Unsupported(f"{self._name} would run as before, which strict forbids: {reason}")
        self._tally.as_before[reason] += 1
        return self._plain(*args, **kwargs)

    def _plain(self, /, *args: Any, **kwargs: Any) -> Any:
        return plain_call(self._model)(*args, **kwargs)

    def _require_usual_context(self) -> None:
        if has_hooks(self._model):
            raise Unsupported("it has hooks, which only the package's own forward calls")
        if is_transformed() or torch.is_inference_mode_enabled():
            raise Unsupported("they are inside torch.func, forward mode or inference mode")
        if torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda"):
            raise Unsupported("there are no kernels for mixed precision")
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            raise Unsupported("a CUDA graph is being captured")

    def _fast(self, call: Any) -> Fast | None:
        with self._lock:
            if self._accepted and not self._accepted[1]():
                self._accepted, self._next_check = None, 0
            # A checkpoint that recomputes must take the way that its forward pass took.
            if self._calls >= self._next_check and not (self._refused or is_in_backward()):
                with outside_checkpoint():
                    if self._accepted:
                        self._check_again(self._accepted[0], call)
                    else:
                        self._check_first(call)
            return self._accepted[0] if self._accepted else None

    def _check_first(self, call: Any) -> None:
        try:
            with stage(f"checking our kernels against {self._name}"):
                if (fast := self._build()) is None:
                    return
                verdict = self._compare(fast, call, first=True)
            if verdict.ok:
                replaced, holds = self._accept(fast)
        except Exception as error:
            return self._refuse(cause_of(error))
        self._schedule(verdict)
        if verdict.reason:
            self._disagree(verdict.reason)
        elif verdict.ok:
            self._accepted, self._tally.replaced = (fast, holds), replaced
            say(
                f"replaced {replaced}; outputs and gradients equal those of {self._upstream} "
                f"to {worst(verdict.errors.values()):.0e}"
            )
        else:
            self._reason = f"no batch could check it yet: {verdict.doubt}"
            if not self._strict:
                self._say_once(
                    f"{self._name} runs as before until a batch can check it: {verdict.doubt}"
                )

    def _check_again(self, fast: Fast, call: Any) -> None:
        try:
            verdict = self._compare(fast, call, first=False)
        except Exception as error:  # as when memory is short
            verdict = Verdict(doubt=cause_of(error))
        if verdict.reason and verdict.may_be_rounding:
            verdict = Verdict(doubt="the package's own rounding is above the limit")
        if verdict.reason:
            return self._disagree(
                f"{verdict.reason}. That was at call {self._calls}, and they last agreed at call "
                f"{self._agreed_at}: the results since call {self._agreed_at} are in doubt"
            )
        self._schedule(verdict)
        if 2**self._doubts > SHORTEST_GAP:
            self._say_once(
                f"no batch has been able to check {self._name} since call {self._agreed_at}: "
                f"{verdict.doubt}"
            )

    def _schedule(self, verdict: Verdict) -> None:
        if verdict.ok:
            self._agreed_at, self._doubts, gap = self._calls, 0, max(self._calls, SHORTEST_GAP)
        else:  # a check costs several steps, so each try waits twice as long as the last
            self._doubts, gap = self._doubts + 1, 2**self._doubts
        self._next_check = self._calls + min(gap, LONGEST_GAP)

    def _disagree(self, reason: str) -> None:
        self._disagreed = True
        self._refuse(f"our results differ from those of {self._upstream} in {reason}")

    def _refuse(self, reason: str) -> None:
        self._refused, self._accepted, self._reason = True, None, reason
        self._say_once(f"{self._name} {'stops' if self._strict else 'runs as before'}: {reason}")

    def _say_once(self, line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            say(line)


def guard_of(
    model: nn.Module,
    ignored: Sequence[str] = (),
    is_built_in: Callable[[str], bool] = lambda path: False,
) -> ModelGuard:
    """Only the weights' values may move, and the mode, which each call reads anew."""
    modes = [f"{path}.training".lstrip(".") for path, _ in model.named_modules()]
    return ModelGuard(model, {*modes, *ignored}).remember(
        lambda path, x: not isinstance(x, nn.Parameter) or is_built_in(path), by_identity=True
    )


def method_paths(model: nn.Module, names: Sequence[str]) -> list[str]:
    """As the guard calls the methods of these names, in every class of the model."""
    kinds = {kind for module in model.modules() for kind in type(module).__mro__}
    return [f"{kind.__name__}.{name}" for kind in kinds for name in names]


def cause_of(error: Exception) -> str:
    if isinstance(error, Unsupported | Unavailable | InputError):
        return str(error)
    detail = " ".join(str(error).split())[:200]
    return f"it is not as forcebench expects ({type(error).__name__}: {detail})"
