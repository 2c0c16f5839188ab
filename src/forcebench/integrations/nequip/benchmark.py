"""NequIP, in one of the sizes that its makers name."""

# mypy: disable-error-code="import-not-found"

from collections.abc import Callable, Sequence
from typing import Any

import torch
from ase.data import chemical_symbols
from nequip.model import PresetNequIPGNNModel
from nequip.nn.compile import CompileGraphModel
from nequip.utils.global_state import set_global_state
from torch import Tensor, nn

from forcebench.core.batch import Batch, Topology
from forcebench.core.derivatives import Outputs
from forcebench.frozen.layers import Layers
from forcebench.integrations.common.benchmark import element_indices
from forcebench.integrations.nequip.frozen import frozen_layers
from forcebench.verify.precision import default_dtype


class NequIPPotential(nn.Module):
    def __init__(self, network: Any, elements: Sequence[int], cutoff: float) -> None:
        """`elements` are in the order of its types."""
        super().__init__()
        self.network, self.cutoff, self.elements = network, cutoff, list(elements)

    def package_model(self) -> tuple[nn.Module, dict[str, Any]]:
        return self.network, {}

    def layers_for_simulation(self) -> Layers:
        return frozen_layers(self.network, len(self.elements), self.cutoff)

    def topology(self, batch: Batch) -> Topology:
        counts = batch.structure.bincount(minlength=len(batch.cell))
        return {"atom_types": element_indices(batch, self.elements), "num_atoms": counts}

    def forward(self, batch: Batch) -> Tensor:
        energy = self.network.model.func(self._data(batch))["total_energy"]
        return energy[:, 0].to(batch.positions.dtype)

    def _data(self, batch: Batch) -> dict[str, Tensor]:
        """The geometry is float64 under any model, as its trainer gives it."""
        return {
            **batch.topology(self),
            "pos": batch.positions.to(torch.float64, copy=True),
            "cell": batch.cell.double(),
            "edge_index": batch.edges,
            "edge_cell_shift": batch.shifts.double(),
            "batch": batch.structure,
        }

    def makers_compile(self, stress: bool) -> Callable[[Batch], Outputs]:
        """`compile_mode: compile`, which leaves a batch of one structure to the eager model.

        So each batch gets a second structure, of one atom, which adds next to no work.
        """
        network = CompileGraphModel(self.network.model, None, self.network.model.irreps_in)

        def call(batch: Batch) -> Outputs:
            differentiable, data = torch.is_grad_enabled(), self._data(batch)
            for name in ("pos", "cell", "atom_types"):
                data[name] = torch.cat([data[name], data[name][:1]])
            for name, value in (("batch", len(batch.cell)), ("num_atoms", 1)):
                data[name] = nn.functional.pad(data[name], (0, 1), value=value)
            with torch.enable_grad():
                found = network(data)
            outputs = {"energy": found["total_energy"][:, 0], "forces": found["forces"]}
            outputs |= {"stress": found["stress"]} if stress else {}
            outputs = {name: x[:-1].to(batch.positions.dtype) for name, x in outputs.items()}
            return outputs if differentiable else {name: x.detach() for name, x in outputs.items()}

        return call


class UpstreamNequIP(NequIPPotential):
    def __init__(
        self, elements: Sequence[int], cutoff: float = 5.0, preset: str = "M", **options: Any
    ) -> None:
        """`options` go to NequIP's builder, in place of the preset's."""
        dtype, seed = torch.get_default_dtype(), int(torch.randint(2**31, ()))
        # It sets the seed and the default dtype, and wants float64 when it builds a model.
        with torch.random.fork_rng(devices=[]), default_dtype(torch.float64):
            set_global_state()
            network = PresetNequIPGNNModel(
                preset=preset,
                seed=seed,
                model_dtype=str(dtype).removeprefix("torch."),
                type_names=[chemical_symbols[number] for number in elements],
                r_max=cutoff,
                avg_num_neighbors=50.0,  # water's, within 5 Å
                **options,
            )
        super().__init__(network, elements, cutoff)
