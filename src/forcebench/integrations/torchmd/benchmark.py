"""torchmd-net's TensorNet and graph network, handed forcebench's neighbour list."""

# mypy: disable-error-code="import-not-found"

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torchmdnet.models import tensornet
from torchmdnet.models.model import create_model

from forcebench._torch.dispatch import values_are_hidden
from forcebench._torch.modules import unregister_aliases
from forcebench.core.batch import Batch, Topology
from forcebench.core.derivatives import Outputs, by_autograd
from forcebench.errors import Unsupported
from forcebench.integrations.common.benchmark import randomise_constant_weights
from forcebench.integrations.torchmd.plain_path import plain_path

SETTINGS = {
    "activation": "silu",
    "aggr": "add",
    "atom_filter": -1,
    "cutoff_lower": 0.0,
    "derivative": False,
    "equivariance_invariance_group": "O(3)",
    "max_num_neighbors": 1,  # limits only upstream's own search, which never runs
    "neighbor_embedding": True,
    "output_model": "Scalar",
    "prior_model": None,
    "rbf_type": "expnorm",
    "reduce_op": "add",
    "static_shapes": False,  # padding the list is wasted work on a CPU
    "trainable_rbf": False,
}


class _ReadyList(nn.Module):
    """Stands in for upstream's search. The edges and their vectors arrive as the `box`."""

    def __init__(self, self_loops: bool) -> None:
        super().__init__()
        self.self_loops = self_loops

    def forward(
        self, positions: Tensor, structure: Tensor, box: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, Tensor, Tensor]:
        edges, vectors = box
        distances = torch.linalg.vector_norm(vectors, dim=1)
        if self.self_loops:
            distances = torch.cat([distances, positions.new_zeros(positions.shape[0])])
            vectors = torch.cat([vectors, torch.zeros_like(positions)])
        return edges, distances, vectors


class _NoSelfEdges(TorchFunctionMode):
    """Answers the neighbour embedding's `mask.all()` in a trace; `topology` has proved it."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return True if func is Tensor.all else func(*args, **(kwargs or {}))


def _network(
    architecture: str,
    elements: Sequence[int],
    cutoff: float,
    channels: int,
    layers: int,
    radial_functions: int,
) -> nn.Module:
    network = create_model(
        SETTINGS
        | {
            "model": architecture,
            "max_z": max(elements) + 1,
            "cutoff_upper": cutoff,
            "embedding_dimension": channels,
            "num_layers": layers,
            "num_rbf": radial_functions,
            "precision": torch.finfo(torch.get_default_dtype()).bits,
        }
    )
    randomise_constant_weights(network)
    return network


class TorchMDPotential(nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        body = network.representation_model
        self.network, self.cutoff = network, body.cutoff_upper
        self.self_loops = isinstance(body, tensornet.TensorNet)
        body.distance = _ReadyList(self.self_loops)
        unregister_aliases(network)
        self._sorts_edges = self.self_loops and tensornet.OPT

    def package_model(self) -> tuple[nn.Module, dict[str, Any]]:
        return self.network, {}

    def untimed_work(self, batch: Batch) -> Callable[[], object] | None:
        if not self._sorts_edges:
            return None
        edges = self._edges(batch)
        return lambda: tensornet.graph_transform(edges.int(), len(batch.numbers))

    def topology(self, batch: Batch) -> Topology:
        if (batch.edges[0] == batch.edges[1]).any():
            raise Unsupported(
                "torchmd-net takes an atom's own periodic image for a self-loop, so every lattice "
                "vector must be longer than the cutoff: use system.repeat"
            )
        return {"loops": torch.arange(len(batch.numbers), device=batch.edges.device)}

    def _edges(self, batch: Batch) -> Tensor:
        """Joined in the call, because a trace must see that their number is edges plus atoms."""
        loops = batch.topology(self)["loops"].expand(2, -1)
        return torch.cat([batch.edges, loops], dim=1) if self.self_loops else batch.edges

    def forward(self, batch: Batch) -> Tensor:
        return self._energy(self.network, batch)

    def _energy(self, network: Callable[..., Any], batch: Batch) -> Tensor:
        ready = (self._edges(batch), -batch.vectors())  # upstream's point inwards
        with _NoSelfEdges() if values_are_hidden() else nullcontext():
            energy, _ = network(
                batch.numbers,
                batch.positions,
                batch.structure,
                box=ready,
                num_systems=batch.cell.shape[0],
            )
        return energy[:, 0]

    def makers_compile(self, stress: bool) -> Callable[[Batch], Outputs]:
        """As upstream's ASE calculator does it: compile the energy, differentiate outside."""
        network = torch.compile(self.network, dynamic=False, fullgraph=True, mode="reduce-overhead")
        return partial(by_autograd, partial(self._energy, network), stress=stress)


class UpstreamTensorNet(TorchMDPotential):
    """`warp` chooses upstream's Warp kernels or its plain PyTorch path, for the whole process."""

    def __init__(
        self,
        elements: Sequence[int],
        cutoff: float = 5.0,
        channels: int = 128,
        layers: int = 2,
        radial_functions: int = 32,
        warp: bool = True,
    ) -> None:
        if not warp:
            plain_path().start()
        elif not tensornet.OPT:
            raise Unsupported("torchmd-net's Warp kernels are not in use in this process")
        super().__init__(
            _network("tensornet", elements, cutoff, channels, layers, radial_functions)
        )


class UpstreamSchNet(TorchMDPotential):
    def __init__(
        self,
        elements: Sequence[int],
        cutoff: float = 5.0,
        channels: int = 128,
        layers: int = 6,
        radial_functions: int = 50,
    ) -> None:
        super().__init__(
            _network("graph-network", elements, cutoff, channels, layers, radial_functions)
        )
