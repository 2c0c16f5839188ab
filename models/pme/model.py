import math
from collections.abc import Callable, Collection, Sequence

import torch
from torch import Tensor, nn

from forcebench.core.batch import Batch, Topology
from forcebench.core.limits import require_few_molecular_pairs, require_small_mesh
from forcebench.core.padding import Padding
from forcebench.errors import InputError, Unsupported

from ..layers.pairs import pair_topology
from ..layers.potential import Potential, sum_per_structure
from .cache import CellCache
from .frozen import FrozenPME
from .mesh import (
    Spectrum,
    Spread,
    for_both_parts,
    mesh_size,
    multiplicity,
    signed_waves,
    spectrum_by_products,
    wave_squares,
)
from .pair_sum import ScreenedPairSum

COULOMB = 14.399645478425667  # e^2 / (4 pi eps_0), in eV Å


class PME(Potential):
    """Point charges in a periodic cell, with a neutralising background; a direct sum in molecules.

    Every listed pair counts, also beyond the cutoff, so the energy is smooth on a fixed list.
    With `cache`, the k-space kernel is kept while the cell stays equal and is not differentiated.
    """

    long_range = True

    def __init__(
        self,
        elements: Sequence[int],
        cutoff: float = 5.0,
        smearing: float = 1.1,
        nodes: int = 5,
        mesh_spacing: float = 0.5,
        cache: bool = False,
    ) -> None:
        super().__init__(elements, cutoff)
        if not 3 <= nodes <= 12:
            raise InputError(f"nodes must be from 3 to 12, not {nodes}")
        if not (smearing > 0 and mesh_spacing > 0):
            raise InputError(
                f"smearing {smearing} and mesh_spacing {mesh_spacing} must be positive"
            )
        self.smearing, self.nodes, self.mesh_spacing = smearing, nodes, mesh_spacing
        # Close to water's charges for H and O, and off neutral so that the background matters.
        charges = torch.linspace(0.4, -0.8, len(elements)) + 0.02 * torch.randn(len(elements))
        self.charges = nn.Parameter(charges)
        self.pair_sum = ScreenedPairSum()
        self.spread = Spread(nodes)
        self.cache: Callable[..., Tensor] | None = CellCache() if cache else None

    def topology(self, batch: Batch) -> Topology:
        periodic = batch.pbc.all(1)
        if (batch.pbc.any(1) != periodic).any():
            raise Unsupported("PME needs three periodic directions or none, not a slab or a wire")
        topology = pair_topology(batch)
        if not periodic.all():
            topology = _with_whole_molecules(topology, batch, periodic)
        if periodic.any():
            # One mesh size serves the batch. Only the lengths of these tensors carry information.
            longest = batch.cell.detach()[periodic].norm(dim=2).amax(0).tolist()
            for axis, size in zip("xyz", self.mesh_sizes(longest, len(periodic)), strict=True):
                topology[f"mesh_{axis}"] = torch.arange(size, device=periodic.device)
        return {**topology, "species": self.species(batch)}

    def mesh_sizes(self, lengths: Collection[float], meshes: int) -> list[int]:
        require_small_mesh(lengths, self.mesh_spacing, meshes, "the batch")
        return [mesh_size(length, self.mesh_spacing) for length in lengths]

    def portable_pairs(self, batch: Batch) -> Topology:
        return {name: value for name, value in self.topology(batch).items() if name != "species"}

    def padded_topology(self, topology: Topology, padding: Padding) -> Topology:
        count = padding.bucket.length("pairs", topology["first"].shape[0])
        return padding.of_atoms(topology, "species") | padding.of_pairs(topology, count)

    def portable_topology(self, batch: Batch, pairs: Topology) -> Topology:
        return {**pairs, "species": self.portable_species(batch)}

    def periodic_simulation(self, skin: float) -> FrozenPME:
        if type(self) is not PME:
            raise Unsupported(f"{type(self).__name__} is not PME itself")
        return FrozenPME(self, skin, COULOMB)

    def forward(self, batch: Batch) -> Tensor:
        topology = batch.topology(self)
        charges = self.charges.index_select(0, topology["species"])
        periodic = batch.pbc[:, 0].to(charges.dtype)
        # Without screening, the pair sum of a molecule is the whole Coulomb energy.
        alpha = (periodic / (math.sqrt(2) * self.smearing)).index_select(0, batch.structure)
        pairs = topology["first"], topology["second"], topology["shifts"]
        is_portable = "is_real" in topology
        if is_portable:  # no distance is far enough for a molecule's padding to weigh nothing
            near = self.pair_sum.plain(batch, charges, alpha, *pairs, weights=topology["is_real"])
        else:
            near = self.pair_sum(batch, charges, alpha, *pairs)
        if "mesh_x" not in topology:
            return COULOMB * sum_per_structure(near, batch)
        own = charges.square() * (alpha / math.sqrt(math.pi))
        axes = [topology[f"mesh_{axis}"] for axis in "xyz"]
        smooth = self._smooth_energy(batch, charges, axes, is_portable)
        return COULOMB * (sum_per_structure(near - own, batch) + periodic * smooth)

    def _smooth_energy(
        self, batch: Batch, charges: Tensor, axes: list[Tensor], is_portable: bool
    ) -> Tensor:
        """The sum over waves and the background term."""
        identity = torch.eye(3, dtype=charges.dtype, device=charges.device)
        cell = torch.where(batch.pbc[:, :1, None], batch.cell, identity)  # a molecule may have none
        normals = torch.linalg.cross(cell.roll(-1, 1), cell.roll(-2, 1))
        volume = (cell[:, 0] * normals[:, 0]).sum(-1)
        reciprocal = normals / volume[:, None, None]

        mesh = self._mesh(batch, charges, reciprocal, axes)
        spectrum = spectrum_by_products(mesh, axes) if is_portable else Spectrum.apply(mesh)
        if self.cache is None:
            influence = self.influence(reciprocal, axes)
        else:
            settings = (self.smearing, *(axis.shape for axis in axes))
            influence = self.cache(lambda: self.influence(reciprocal, axes), reciprocal, settings)
        # Not `square`, whose derivative a compiler would keep as two more spectra.
        power = for_both_parts(influence) * spectrum * spectrum
        background = math.pi * self.smearing**2 * sum_per_structure(charges, batch).square()
        return (2 * math.pi * power.sum((1, 2, 3)) - background) / volume.abs()

    def _mesh(
        self, batch: Batch, charges: Tensor, reciprocal: Tensor, axes: list[Tensor]
    ) -> Tensor:
        shape = [axis.shape[0] for axis in axes]
        sizes = torch.stack([axis[-1] + 1 for axis in axes])
        fractions = (reciprocal.index_select(0, batch.structure) * batch.positions[:, None]).sum(-1)
        coordinates = fractions * sizes
        corners = coordinates.detach().floor()
        steps = torch.arange(self.nodes, device=sizes.device)
        x, y, z = ((corners.long()[:, :, None] - steps) % sizes[:, None]).unbind(1)
        planes = (batch.structure[:, None] * shape[0] + x) * shape[1] * shape[2]
        # Joined, or a compiler would repeat the divisions for each of the nodes^3 points.
        x, y, z = torch.cat([planes, y * shape[2], z], 1).unflatten(1, (3, -1)).unbind(1)
        # A whole plane at a time: a row of so few points is too short for vectors.
        plane = torch.cat([y[:, k, None] + z for k in range(self.nodes)], 1)
        stencil = x[:, :, None] + plane[:, None]
        points = reciprocal.shape[0] * shape[0] * shape[1] * shape[2]
        mesh = self.spread(charges, coordinates - corners, stencil.flatten(1), points)
        return mesh.view(reciprocal.shape[0], *shape)

    def influence(self, reciprocal: Tensor, axes: list[Tensor]) -> Tensor:
        """exp(-(smearing k)^2 / 2) / k^2 over the splines' own spectrum, for the stored waves."""
        waves = [signed_waves(axis).to(reciprocal.dtype) for axis in axes]
        x, y, z = self._unsmoothing(waves)
        size, k2 = z.shape[0], wave_squares(reciprocal, waves)
        weights = (x[:, None] * y)[..., None] * (z[: size // 2 + 1] * multiplicity(size, z))
        # Waves weaker than exp(-50) are below rounding, and would make slow subnormal numbers.
        exponent = self.smearing**2 / 2 * k2
        counts = (k2 > 0) & (exponent < 50)
        return torch.exp(-exponent.clamp(max=50)) * (weights * counts) / torch.where(counts, k2, 1)

    def _unsmoothing(self, waves: list[Tensor]) -> list[Tensor]:
        """For each wave of each axis, the factor that undoes the splines' smoothing."""
        at_mesh_points = self.spread.coefficients.value[0]
        turns = torch.cat([each / each.shape[0] for each in waves])
        steps = torch.arange(self.nodes, device=turns.device) - self.nodes / 2
        modulus = (torch.cos(turns[:, None] * steps * (2 * math.pi)) * at_mesh_points).sum(1)
        # The highest wave has no sign, and splines of odd order cannot represent it.
        kept = turns < 0.5 - 1e-6
        factors = kept / torch.where(kept, modulus, 1).square()
        x, y = waves[0].shape[0], waves[1].shape[0]
        return [factors[:x], factors[x : x + y], factors[x + y :]]


def _with_whole_molecules(pairs: Topology, batch: Batch, periodic: Tensor) -> Topology:
    """The pairs of the periodic structures, and all pairs of atoms within each molecule."""
    kept = periodic[batch.structure[pairs["first"]]]
    order = batch.structure.argsort(stable=True)
    structure = batch.structure[order]
    places = torch.arange(len(order), device=order.device)
    later = (structure.bincount().cumsum(0)[structure] - places - 1) * ~periodic[structure]
    require_few_molecular_pairs(int(later.sum()), "the batch")
    first = torch.repeat_interleave(later)
    second = first + 1 + torch.arange(len(first), device=order.device)
    second -= (later.cumsum(0) - later)[first]
    return {
        "first": torch.cat([pairs["first"][kept], order[first]]),
        "second": torch.cat([pairs["second"][kept], order[second]]),
        "shifts": torch.cat([pairs["shifts"][kept], pairs["shifts"].new_zeros(len(first), 3)]),
    }
