"""A package's model in the benchmark's matrix, under a strategy that needs our kernels.

It is the engine of an accelerated model, on the cell's ready neighbour list as for any model.
The gate takes the place of its checks, so a wrong result fails the cell and nothing falls back.
"""

from functools import partial
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor

from forcebench._torch.views import overridden
from forcebench.accelerating.choice import Choice
from forcebench.accelerating.engine import Mapped, native_for
from forcebench.accelerating.replaying import ReplayedOnGpu
from forcebench.core.batch import Batch
from forcebench.core.declared import first_tensor
from forcebench.core.derivatives import Outputs, by_autograd
from forcebench.errors import InputError, Unsupported
from forcebench.integrations import package_of
from forcebench.integrations.common.adapter import Adapter
from forcebench.integrations.common.overrides import Overrides, overrides_for
from forcebench.integrations.e3nn.replacement import Replacement
from forcebench.models.layers.potential import sum_per_structure
from forcebench.strategies import Strategy, load_strategy
from forcebench.strategies.auto import Work


def strategy_for(name: str, model: Any, stress: bool, **options: Any) -> Strategy:
    """`model.package_model()` gives the package's own, and what to change in its settings."""
    if not (kind := load_strategy(name)).kernels:
        return kind(model, stress, **options)
    package = package_of(network := model.package_model()[0])
    assert package is not None
    if overrides := overrides_for(network):
        _require_uncompiled(name, "auto", "custom_op")
        return _Overridden(model, stress, overrides(network), network)
    if not package.adapter:
        return _Replaced(model, stress, name)
    return _Accelerated(model, stress, name, resolve_name(package.adapter)())


def _require_uncompiled(name: str, *covered: str) -> None:
    if name not in covered:
        raise Unsupported(f"only modules of its forward are replaced, under {' or '.join(covered)}")


class _Overridden(Strategy):
    def __init__(self, model: Any, stress: bool, overrides: Overrides, network: Any) -> None:
        super().__init__(model, stress)
        self._view = overridden(model, overrides.by_id(network))

    def __call__(self, batch: Batch) -> Outputs:
        return by_autograd(self._view, batch, self.stress)


class _Replaced(Strategy):
    def __init__(self, model: Any, stress: bool, name: str) -> None:
        super().__init__(model, stress)
        _require_uncompiled(name, "auto", "custom_op", "tabulated")
        self._name, self._tables = name, Replacement(model, tabulated=name != "custom_op")
        ways = {"custom_op": self._tables.without_tables(), "tabulated": self._tables}
        self._choice = Choice(name, ways.__getitem__, first_tensor(model), has_tables=True)

    def __call__(self, batch: Batch) -> Outputs:
        higher = torch.is_grad_enabled() and batch.positions.requires_grad
        work = Work(batch.positions, batch.edges.shape[1], refits=True, higher=higher)
        return by_autograd(partial(self._choice.way_for(work), self.model), batch, self.stress)

    def metrics(self) -> dict[str, float]:
        pieces = sum(self._tables.table_pieces())
        return {} if self._name == "custom_op" else {"table_pieces": pieces}


class _WithReferences(Mapped):
    def forward(self, batch: Batch) -> Tensor:
        outputs = self.outputs(batch)
        if "references" not in outputs:
            return outputs["energy"]
        references = sum_per_structure(outputs["references"], batch)
        return outputs["energy"] + references.to(batch.positions.dtype)


class _Accelerated(Strategy):
    def __init__(self, model: Any, stress: bool, name: str, adapter: Adapter) -> None:
        super().__init__(model, stress)
        network, changes = model.package_model()
        try:
            settings = adapter.architecture(network) | changes
        except InputError as reason:
            raise Unsupported(str(reason)) from None
        native = native_for(adapter, network, settings, name)
        self._mapped = _WithReferences(adapter, network, settings, native)
        self._strategy = load_strategy(name)(self._mapped, stress)
        self._replayed = ReplayedOnGpu(self._strategy)

    @property
    def compilations(self) -> int:
        return self._strategy.compilations

    def metrics(self) -> dict[str, float]:
        replays = {"graph_replays": self._replayed.replays} if self._replayed.replays else {}
        return self._strategy.metrics() | replays

    def __call__(self, batch: Batch) -> Outputs:
        return self._replayed(batch.ready_for(self._mapped))
