"""torch-pme on our PME's charges, half list and mesh dimensions."""

# mypy: disable-error-code="import-not-found"

from collections.abc import Sequence

import torch
import torchpme
from torch import Tensor
from torchpme.calculators import pme

from forcebench.core.batch import Batch, Topology
from forcebench.errors import InputError
from forcebench.models.layers.pairs import lengths
from forcebench.models.layers.potential import sum_per_structure
from forcebench.models.pme import COULOMB, PME

_CALCULATORS = {"lagrange": torchpme.PMECalculator, "p3m": torchpme.P3MCalculator}


def _given_mesh(cell: Tensor, mesh: Tensor | float) -> Tensor:
    """Upstream takes a spacing, halves it and rounds to a power of two. Let it take a shape too."""
    return mesh if isinstance(mesh, Tensor) else torchpme.lib.kvectors.get_ns_mesh(cell, mesh)


class UpstreamPME(PME):  # type: ignore[misc]
    def __init__(
        self,
        elements: Sequence[int],
        cutoff: float = 5.0,
        smearing: float = 1.1,
        nodes: int = 5,
        mesh_spacing: float = 0.5,
        interpolation: str = "lagrange",
    ) -> None:
        super().__init__(elements, cutoff, smearing, nodes, mesh_spacing)
        del self.pair_sum, self.spread  # of our model, only the charges and the topology remain
        if interpolation not in _CALCULATORS:
            raise InputError(f"interpolation must be lagrange or p3m, not {interpolation!r}")
        pme.get_ns_mesh = _given_mesh
        screened = torchpme.CoulombPotential(smearing=smearing, prefactor=COULOMB)
        try:
            self.periodic = _CALCULATORS[interpolation](screened, mesh_spacing, nodes)
        except ValueError as error:
            raise InputError(f"torch-pme: {error}") from None
        self.direct = torchpme.Calculator(torchpme.CoulombPotential(prefactor=COULOMB))
        self.to(torch.get_default_dtype())  # upstream's constants start as float64

    def topology(self, batch: Batch) -> Topology:
        """Upstream's mesh takes one structure a call; the molecules share a call, as group -1."""
        whole = super().topology(batch)
        topology = {}
        if "mesh_x" in whole:
            # The `compile` strategy keeps a last axis fixed only in a floating-point table.
            topology["mesh"] = batch.cell.new_tensor([[len(whole[f"mesh_{a}"]) for a in "xyz"]])
        groups = torch.where(batch.pbc[batch.structure, 0], batch.structure, -1)
        for group in groups.unique().tolist():
            inside = groups == group
            kept = inside[whole["first"]]
            place = inside.cumsum(0) - 1
            topology |= {
                f"atoms {group}": inside.nonzero()[:, 0],
                f"first {group}": place[whole["first"][kept]],
                f"second {group}": place[whole["second"][kept]],
                f"shifts {group}": whole["shifts"][kept],
            }
        return topology | {"species": whole["species"]}

    def forward(self, batch: Batch) -> Tensor:
        topology = batch.topology(self)
        self.periodic.mesh_spacing = topology["mesh"][0].long() if "mesh" in topology else None
        energies = torch.zeros_like(batch.positions[:, 0])
        for group in (int(name.split()[1]) for name in topology if name.startswith("atoms")):
            atoms, *ends = (topology[f"{name} {group}"] for name in ("atoms", "first", "second"))
            pairs = torch.stack(ends).T  # in the call, so that a trace sees the 2
            positions, cell = batch.positions[atoms], batch.cell[group]
            charges = self.charges[topology["species"][atoms], None]
            first, second = (positions.index_select(0, index) for index in ends)
            distances = lengths(second - first + topology[f"shifts {group}"] @ cell)
            calculator = self.direct if group < 0 else self.periodic
            potentials = calculator(charges, cell, positions, pairs, distances)
            energies = energies.index_add(0, atoms, (charges * potentials)[:, 0])
        return sum_per_structure(energies, batch)
