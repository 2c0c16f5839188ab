"""Run one of our models with an upstream model's parameters."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any, cast

import torch
from torch import Tensor, nn

from forcebench._torch.isolation import isolated
from forcebench._torch.views import with_state
from forcebench.accelerating.replaying import ReplayedOnGpu
from forcebench.checkpoints.mapping import weight_map
from forcebench.core.batch import Batch
from forcebench.core.derivatives import Outputs, by_autograd
from forcebench.errors import Unsupported
from forcebench.integrations.common.adapter import Adapter, Request
from forcebench.integrations.common.plain import PlainCheckpoint, Settings
from forcebench.integrations.common.recomputed import with_recomputed_graph
from forcebench.kernels.fusable import hot_spots
from forcebench.strategies import Strategy, load_strategy
from forcebench.strategies.custom_op import CustomOp
from forcebench.strategies.eager import Eager
from forcebench.strategies.tabulated import Tabulated


def tensors_of(model: nn.Module) -> dict[str, Tensor]:
    """By their names in `state_dict`."""
    named = chain(
        *(get(remove_duplicate=False) for get in (model.named_parameters, model.named_buffers))
    )
    return {name: tensor for name, tensor in named if tensor.is_floating_point() and tensor.numel()}


def native_for(adapter: Adapter, model: nn.Module, settings: Settings, strategy: str) -> nn.Module:
    """Our model without weights of its own."""
    like = next(weight for weight in model.parameters() if weight.numel())
    if like.dtype not in (torch.float32, torch.float64) or like.device.type not in ("cpu", "cuda"):
        raise Unsupported(f"there are no kernels for {like.dtype} on {like.device}")
    built_in = {name: x for name, x in tensors_of(model).items() if adapter.is_built_in(name)}
    arrays = {name: x.detach().cpu().double().numpy() for name, x in built_in.items()}
    plain = PlainCheckpoint(settings["family"], settings, arrays | adapter.constants(model))
    # The random weights that it starts with must not move the trainer's generator on.
    with isolated(), torch.device("cpu"):
        native = weight_map(plain.family).build(plain, settings["elements"])
    for weight in native.requires_grad_(False).parameters():
        weight.data = weight.new_zeros(1)
    for module in hot_spots(native):
        module.use_native = load_strategy(strategy).kernels
    return native.to(like.device, like.dtype)


class Mapped(nn.Module):
    """A potential whose parameters are the package's own."""

    def __init__(
        self, adapter: Adapter, model: nn.Module, settings: Settings, native: nn.Module
    ) -> None:
        super().__init__()
        self.native, self.cutoff = native, native.cutoff
        self._adapter, self._settings = adapter, settings
        self.atomic_outputs: dict[str, tuple[int, ...]] | None = None  # set for a compiled graph
        self._state, self._names = weight_map(settings["family"]).state, {}
        for place, (name, tensor) in enumerate(tensors_of(model).items()):
            self._names[name] = f"upstream_{place}"
            if isinstance(tensor, nn.Parameter):
                self.register_parameter(self._names[name], tensor)
            else:
                self.register_buffer(self._names[name], tensor)

    def forward(self, batch: Batch) -> Tensor | Outputs:
        outputs = self.outputs(batch)
        return outputs if self.atomic_outputs else outputs["energy"]

    def tensors(self) -> list[Tensor]:
        return [getattr(self, own) for own in self._names.values()]

    def outputs(self, batch: Batch, tensors: Sequence[Tensor] = ()) -> Outputs:
        return self._adapter.outputs(self.with_weights(tensors), batch, batch.topology(self.native))

    def with_weights(self, tensors: Sequence[Tensor] = ()) -> nn.Module:
        upstream = dict(zip(self._names, tensors or self.tensors(), strict=True))
        state = self._state(self._settings, upstream, self._settings["elements"])
        return with_state(self.native, state)


class _WithAllOutputs(Strategy):
    """Plain autograd, where one pass gives the package's other outputs too."""

    def __init__(self, inner: Strategy) -> None:
        super().__init__(inner.model, inner.stress)
        self._inner, self.kernels = inner, inner.kernels

    def completed(self, batch: Batch) -> Batch:
        return self._inner.completed(batch)

    def __call__(self, batch: Batch) -> Outputs:
        mapped = cast(Mapped, self.model)
        tensors = [] if torch.is_grad_enabled() else [x.detach() for x in mapped.tensors()]
        outputs = partial(mapped.outputs, tensors=tensors)
        return by_autograd(outputs, self.completed(batch), self.stress)


@torch.no_grad()
def _atomic_shapes(mapped: Mapped, batch: Batch) -> dict[str, tuple[int, ...]]:
    return {
        name: tuple(x.shape[1:]) for name, x in mapped.outputs(batch).items() if name != "energy"
    }


class Engine:
    def __init__(self, mapped: Mapped, strategy: str, replayed: bool = True) -> None:
        self._mapped, kind = mapped, load_strategy(strategy)
        is_plain = kind in (Eager, CustomOp, Tabulated)
        self._is_compiled = strategy in ("compile", "custom_op_compile", "tabulated_compile")
        self._gives_all = is_plain or self._is_compiled
        self._strategies = {stress: kind(mapped, stress) for stress in (False, True)}
        self._derivatives: dict[bool, Callable[[Batch], Outputs]] = {}
        for stress, one in self._strategies.items():
            whole = _WithAllOutputs(one) if is_plain else one
            self._derivatives[stress] = ReplayedOnGpu(whole) if replayed else whole

    def has_read_a_table(self) -> bool:
        return bool(self._last.metrics().get("table_pieces"))

    def indexed(self, request: Request) -> Batch:
        if any(x.requires_grad for x in self._mapped.buffers(recurse=False)):
            raise Unsupported("a buffer needs a gradient, and our model holds some as constants")
        batch = request.batch.ready_for(self._mapped)
        batch.topology(self._mapped.native).update(request.topology or {})
        return batch

    def __call__(self, request: Request, batch: Batch) -> Any:
        self._last = strategy = self._strategies[request.stress]
        if not request.forces:
            return request.answer(self._mapped.outputs(strategy.completed(batch)))
        if self._is_compiled and self._mapped.atomic_outputs is None:
            self._mapped.atomic_outputs = _atomic_shapes(self._mapped, batch)
        with torch.set_grad_enabled(request.training):
            if self._gives_all:
                outputs = self._derivatives[request.stress](batch)
            else:
                outputs = self._mapped.outputs(completed := strategy.completed(batch))
                outputs |= self._derivatives[request.stress](completed)
        if not request.training:
            outputs |= self._differentiable(outputs, batch)
        if request.further:
            with torch.no_grad():
                outputs |= request.further(self._mapped.with_weights(), strategy.completed(batch))
        return request.answer(outputs)

    def _differentiable(self, outputs: Outputs, batch: Batch) -> Outputs:
        """Outside training the packages keep no graph of the forces, but one of all the rest."""

        def compute(inputs: Sequence[Tensor]) -> Outputs:
            # On no table, which would be fitted to other tensors than these.
            return self._mapped.outputs(batch.moved(inputs[0]), inputs[1:])

        values = {name: x for name, x in outputs.items() if name not in ("forces", "stress")}
        return with_recomputed_graph(values, compute, [batch.positions, *self._mapped.tensors()])
