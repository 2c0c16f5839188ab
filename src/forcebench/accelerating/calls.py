"""Each call of an accelerated model: on our engine where that is proved, or else as before."""

import inspect
import threading
from functools import cached_property
from pkgutil import resolve_name
from typing import Any

import torch
from torch import nn

from forcebench._torch.calls import has_hooks, plain_call
from forcebench._torch.dispatch import is_traced, is_transformed
from forcebench.accelerating.adapter import Adapter, Arguments
from forcebench.accelerating.engine import Engine, Mapped, native_for
from forcebench.accelerating.packages import Package, say
from forcebench.accelerating.proof import prove
from forcebench.accelerating.snapshot import Snapshot
from forcebench.core.progress import stage
from forcebench.errors import InputError, Unavailable, Unsupported
from forcebench.models.checkpoints.plain import Settings
from forcebench.verify.comparison import worst


class AcceleratedCall:
    def __init__(self, model: nn.Module, package: Package, strategy: str) -> None:
        self._model, self._package, self._strategy = model, package, strategy
        self._name, self._signature = type(model).__name__, inspect.signature(model.forward)
        self._proved: tuple[Engine, Snapshot] | None = None
        self._refused, self._said, self._lock = False, set[str](), threading.Lock()
        self._doubts = self._calls_to_wait = 0
        if (version := package.version()) != package.tried:
            say(f"warning: {package.name} {version} is untried, unlike {package.tried}")
        self._describe()

    @cached_property
    def _adapter(self) -> Adapter:
        """On first use, where a release that its imports do not fit is refused like any other."""
        return resolve_name(self._package.adapter)()

    def __call__(self, model: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        # A trace is an export, and a twin has other tensors: both get the plain model.
        if model is self._model and not (self._refused or is_traced()):
            try:
                self._require_usual_context()
                call = self._arguments(args, kwargs)
                request = self._adapter.read(model, call)
                with self._lock:
                    engine = self._engine(call)
                batch = engine.indexed(request) if engine else None
            except (Unsupported, InputError) as reason:
                self._say_once(f"some calls of {self._name} run as before: {reason}")
            except Exception as error:
                # Bad arguments get the package's own error.
                self._say_once(f"some calls of {self._name} run as before: {_cause(error)}")
            else:
                if engine and batch:
                    return engine(request, batch)
        return plain_call(model)(*args, **kwargs)

    def _describe(self) -> Settings | None:
        try:
            return self._adapter.describe(self._model)
        except Exception as error:
            self._refuse(_cause(error))
            return None

    def _arguments(self, args: tuple[Any, ...], kwargs: Arguments) -> Arguments:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return dict(bound.arguments)

    def _require_usual_context(self) -> None:
        if has_hooks(self._model):
            raise Unsupported("it has hooks, which only the package's own forward calls")
        if is_transformed() or torch.is_inference_mode_enabled():
            raise Unsupported("they are inside torch.func, forward mode or inference mode")
        if torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda"):
            raise Unsupported("there are no kernels for mixed precision")
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            raise Unsupported("a CUDA graph is being captured")

    def _engine(self, call: Arguments) -> Engine | None:
        if self._proved and self._proved[1].holds():
            return self._proved[0]
        self._proved = None
        if self._calls_to_wait:
            self._calls_to_wait -= 1
            return None
        try:
            if (settings := self._describe()) and (engine := self._proved_engine(settings, call)):
                self._proved = engine, Snapshot(self._model, self._adapter)
                return engine
        except Exception as error:
            self._refuse(_cause(error))
        return None

    def _proved_engine(self, settings: Settings, call: Arguments) -> Engine | None:
        adapter, model, strategy = self._adapter, self._model, self._strategy
        with stage(f"proving our kernels against {self._name}"):
            native = native_for(adapter, model, settings, strategy)
            verdict = prove(adapter, model, settings, native, strategy, call)
        package = f"{self._package.name} {self._package.version()}"
        if verdict.reason:
            raise Unsupported(f"our results differ from those of {package} in {verdict.reason}")
        if not verdict.ok:
            self._say_once(
                f"{self._name} runs as before until a batch can prove it: {verdict.doubt}"
            )
            # A proof costs several steps, so each waits twice as long as the last.
            self._calls_to_wait, self._doubts = 2**self._doubts - 1, self._doubts + 1
            return None
        error = worst(verdict.errors.values())
        say(
            f"replaced the forward of {self._name} with our {type(native).__name__} ({strategy}); "
            f"outputs and gradients equal those of {package} to {error:.0e}"
        )
        return Engine(Mapped(adapter, model, settings, native), strategy)

    def _refuse(self, reason: str) -> None:
        self._refused = True
        self._say_once(f"{self._name} runs as before: {reason}")

    def _say_once(self, line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            say(line)


def _cause(error: Exception) -> str:
    if isinstance(error, Unsupported | Unavailable | InputError):
        return str(error)
    detail = " ".join(str(error).split())[:200]
    return f"it is not as forcebench expects ({type(error).__name__}: {detail})"
