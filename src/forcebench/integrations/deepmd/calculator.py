"""deepmd-kit's `DP`, `DeepPot` and `dp test`, which hide their model in TorchScript."""

# mypy: disable-error-code="import-not-found"

import json
from collections.abc import Callable
from functools import wraps
from typing import Any

from deepmd.pt.infer.deep_eval import DeepEval
from deepmd.pt.model.model import get_model
from torch import jit, nn

from forcebench._torch.isolation import isolated
from forcebench.errors import Unsupported
from forcebench.integrations.common.adapter import Arguments
from forcebench.integrations.deepmd.architecture import check

_LOWER = ("coord", "atype", "box", "fparam", "aparam", "charge_spin", "do_atomic_virial")
_FEATURE_HOOKS = ("enable_eval_descriptor_hook", "enable_eval_fitting_last_layer_hook")


class Evaluator:
    """A `HiddenModel`. Its script and its neighbour search stay, for the calls that we leave."""

    def __init__(self, backend: Any) -> None:
        self.wrapper: nn.Module = backend.dp
        self._backend, self._held = backend, backend.dp.model["Default"]
        # With a search of its own, it goes past the model's `forward`.
        self._lower = backend._eval_lower_strategy if backend._nlist_builder else None
        self.is_hidden = bool(self._lower) or isinstance(self._held, jit.ScriptModule)

    @classmethod
    def of(cls, calculator: Any) -> "Evaluator | None":
        for inner in ("dp", "deep_eval"):
            if not isinstance(calculator, DeepEval):
                calculator = getattr(calculator, inner, calculator)
        if not isinstance(calculator, DeepEval):
            return None
        return vars(calculator).get("_forcebench") or cls(calculator)

    @staticmethod
    def on_first_use(accelerate: Callable[[Any], object]) -> None:
        evaluate = DeepEval._eval_model

        @wraps(evaluate)
        def first_use(backend: Any, *args: Any, **kwargs: Any) -> Any:
            if "_forcebench" not in vars(backend):
                backend._forcebench = Evaluator(backend)
                accelerate(backend)
            return evaluate(backend, *args, **kwargs)

        DeepEval._eval_model = first_use

    def plain_model(self) -> nn.Module:
        if self._backend.modifier is not None:
            raise Unsupported("it has a data modifier")
        if not (script := self._held.get_model_def_script()):
            raise Unsupported("it does not hold the settings that it was made from")
        check(given := json.loads(script))
        state = self._held.state_dict()
        if any("compress_data" in name and x.numel() for name, x in state.items()):
            raise Unsupported("it is compressed")
        with isolated():
            model: nn.Module = get_model(given)
        # An older release's file lacks some buffers, which keep their defaults.
        state = dict(model.named_buffers(remove_duplicate=False)) | state
        model.load_state_dict(state, assign=True)
        return model.eval().requires_grad_(False)

    def divert(self, call: Callable[..., Any]) -> None:
        backend = self._backend
        backend._forcebench, backend._nlist_builder = self, backend._nlist_builder or self
        backend._eval_lower_strategy = lambda *args: call(**dict(zip(_LOWER, args, strict=True)))

    def require_covered(self, call: Arguments) -> None:
        if self._backend.dp.model["Default"] is not self._held:
            raise Unsupported("the calculator has been given another model")
        if any(getattr(self._held.atomic_model, hook, False) for hook in _FEATURE_HOOKS):
            raise Unsupported("they record the descriptor or the last layer")
        is_dpa3 = hasattr(self._held.atomic_model.descriptor, "repflows")
        if call["do_atomic_virial"] and is_dpa3 and self._lower:
            raise Unsupported("DPA-3's atomic virials depend on how the search wraps the atoms")

    def as_before(self, **call: Any) -> Any:
        return self._lower(**call) if self._lower else self._backend.dp(**call)[0]
