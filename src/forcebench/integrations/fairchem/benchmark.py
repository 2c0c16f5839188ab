"""fairchem's eSEN, handed forcebench's neighbour list."""

# mypy: disable-error-code="import-not-found"

from collections.abc import Callable, Sequence
from typing import Any

import torch
from fairchem.core.models.uma.escn_md import MLP_EFS_Head, eSCNMDBackbone
from torch import Tensor, nn

from forcebench._torch.tracing import dynamo_settings
from forcebench.core.batch import Batch, Topology
from forcebench.core.derivatives import Outputs, by_autograd
from forcebench.integrations.common.benchmark import randomise_constant_weights
from forcebench.models.layers.potential import sum_per_structure


class _Data(dict[str, Tensor]):
    """In place of `AtomicData`, whose own checks are no part of a step."""

    def get(self, key: str, default: Any = None) -> Any:
        return super().get(key, default)


class UpstreamESEN(nn.Module):
    def __init__(
        self,
        elements: Sequence[int],
        cutoff: float = 6.0,
        channels: int = 128,
        layers: int = 4,
        max_l: int = 2,
        max_m: int = 2,
        basis: int = 64,
    ) -> None:
        super().__init__()
        self.cutoff, self.elements = cutoff, list(elements)
        self.backbone = eSCNMDBackbone(
            sphere_channels=channels,
            hidden_channels=channels,
            edge_channels=channels,
            num_layers=layers,
            lmax=max_l,
            mmax=max_m,
            cutoff=cutoff,
            num_distance_basis=basis,
            ff_type="spectral",
            use_dataset_embedding=False,
            regress_forces=False,
        )
        self.readout = MLP_EFS_Head(self.backbone).energy_block
        randomise_constant_weights(self)

    def package_model(self) -> tuple[nn.Module, dict[str, Any]]:
        return self.backbone, {}

    def topology(self, batch: Batch) -> Topology:
        """The package wants each structure's edges together."""
        count, owners = len(batch.cell), batch.structure[batch.edges[0]]
        return {
            "order": owners.argsort(stable=True),
            "natoms": batch.structure.bincount(minlength=count),
            "nedges": owners.bincount(minlength=count),
        }

    def forward(self, batch: Batch) -> Tensor:
        return self._energy(batch, self.backbone)

    def _energy(self, batch: Batch, backbone: Any) -> Tensor:
        topology = batch.topology(self)
        data = _Data(
            topology,
            pos=batch.positions,
            cell=batch.cell,
            atomic_numbers=batch.numbers,
            batch=batch.structure,
            edge_index=batch.edges.flip(0)[:, topology["order"]],
            cell_offsets=batch.shifts[topology["order"]],
            charge=torch.zeros_like(topology["natoms"]),
            spin=torch.ones_like(topology["natoms"]),
        )
        scalars = backbone(data)["node_embedding"][:, 0]
        return sum_per_structure(self.readout(scalars)[:, 0], batch)

    def makers_compile(self, stress: bool) -> Callable[[Batch], Outputs]:
        """`InferenceSettings(compile=True)`. The package has no recipe for training."""
        compiled = torch.compile(self.backbone, dynamic=True)

        def call(batch: Batch) -> Outputs:
            with dynamo_settings(recompile_limit=32, specialize_float=True):
                return by_autograd(lambda moved: self._energy(moved, compiled), batch, stress)

        return call
