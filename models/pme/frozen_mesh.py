"""The sum over waves and its derivatives, from one transform there and one back."""

import math
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from forcebench.core.neighbours import Floats
from forcebench.kernels.op import run
from forcebench.kernels.program import OWN_ROW, Formula, Program, derivative

from .frozen_pairs import LANES
from .mesh import (
    for_both_parts,
    horner,
    multiplicity,
    signed_waves,
    spline_coefficients,
    wave_squares,
)

if TYPE_CHECKING:
    from .model import PME


class Mesh:
    """For one cell. It has a margin, so that an atom's points are whole vectors and never wrap."""

    def __init__(self, model: "PME", cell: Floats) -> None:
        self.cell, self._inverse, like = cell, np.linalg.inv(cell), model.charges
        self._nodes, self._sizes = model.nodes, model.mesh_sizes(np.linalg.norm(cell, axis=1), 1)
        self._program, lanes = _spreading(model.nodes)
        self._lanes, parts = like.new_tensor(lanes), lanes.shape[1] // model.nodes
        x, y, z = self._sizes
        self._padded = x + self._nodes - 1, y + self._nodes - 1, (z - 1) // LANES + parts
        self._strides = np.array([self._padded[1] * self._padded[2], self._padded[2], 1])
        offsets = np.indices((self._nodes, self._nodes, parts)).reshape(3, -1)
        self._stencil = torch.from_numpy(self._strides @ offsets)

        axes = [torch.arange(size, device="cpu") for size in self._sizes]
        waves = [signed_waves(axis).double() for axis in axes]
        reciprocal = like.new_tensor(self._inverse.T)[None]
        influence = model.influence(reciprocal, axes)[0] * (4 * math.pi / abs(np.linalg.det(cell)))
        softening = model.smearing**2 + 2 / wave_squares(reciprocal, [x.to(like) for x in waves])[0]
        softening[0, 0, 0] = 0
        self._potential = for_both_parts(influence / multiplicity(z, like))
        self._virial = for_both_parts(influence * softening / 2)
        waves[2] = for_both_parts(waves[2][: z // 2 + 1])
        self._moments = [torch.linalg.vander(each, N=3) for each in waves]

    def __call__(self, positions: Floats, charges: Tensor) -> tuple[float, Floats, Floats]:
        """The energy, and its derivatives in the positions and the strain."""
        to_mesh = self._inverse * self._sizes
        corners = np.floor(coordinates := positions @ to_mesh)
        atoms = charges[:, None].repeat(1, 4)
        atoms.numpy()[:, :3] = coordinates - corners
        lowest = (corners.astype(np.int64) + 1 - self._nodes) % self._sizes
        lowest[:, 2], lane = np.divmod(lowest[:, 2], LANES)
        stencil = torch.from_numpy(lowest @ self._strides)[:, None] + self._stencil
        inputs, indices = [atoms, self._lanes], [stencil, torch.from_numpy(lane)]
        (rows,) = run(self._program, inputs, indices, [math.prod(self._padded)])

        mesh, layers = rows.view(*self._padded[:2], -1), []
        for axis, size in enumerate(self._sizes):
            mesh, *margins = mesh.split(size, axis)
            layers += [(mesh.narrow(axis, 0, x.shape[axis]), x) for x in margins]
        for inside, margin in layers:
            inside += margin
        spectrum = torch.fft.rfftn(mesh)
        parts = torch.view_as_real(spectrum).flatten(2)
        virial = self._wave_virial((parts * parts).mul_(self._virial))
        parts *= self._potential
        mesh.copy_(torch.fft.irfftn(spectrum, self._sizes, norm="forward"))
        for inside, margin in reversed(layers):
            margin.copy_(inside)

        gathering = derivative(self._program, (0,), (0,))
        (slopes,) = run(gathering, [*inputs, rows], indices, [len(atoms)])
        energy = float((slopes[:, 3] * charges).sum(dtype=torch.float64)) / 2
        return energy, slopes.numpy()[:, :3] @ to_mesh.T, virial - energy * np.eye(3)

    def _wave_virial(self, weights: Tensor) -> Floats:
        """The sum of weight * k k, from the weights' moments along the axes."""
        x, y, z = self._moments
        along_x = torch.tensordot(x.T.to(weights.dtype), weights, 1).double()
        moments = (y.T @ along_x @ z).numpy()
        powers = np.eye(3, dtype=int)[:, :, None] + np.eye(3, dtype=int)[:, None]
        return (2 * math.pi) ** 2 * self._inverse @ moments[tuple(powers)] @ self._inverse.T


@cache
def _spreading(nodes: int) -> tuple[Program, Floats]:
    """With the splines along z, for each lane at which an atom's points may start."""
    rising, parts = spline_coefficients(nodes)[:, ::-1], -(-(nodes + LANES - 1) // LANES)
    lanes = np.zeros((LANES, nodes, parts * LANES))
    for start in range(LANES):
        lanes[start, :, start : start + nodes] = rising

    formula = Formula()
    stencil, lane = formula.stencil(nodes * nodes * parts), formula.index()
    *offsets, charge = formula.input(4, channelled=False)[OWN_ROW]
    x, y = (horner(rising, np.array([t])) for t in offsets[:2])
    z = horner(formula.input(nodes * parts)[lane].reshape(nodes, parts), np.array(offsets[2:]))
    mesh = formula.output(1)
    for row, share in zip(stencil, np.outer(charge * x, np.outer(y, z)).ravel(), strict=True):
        formula.add(mesh, row, share)
    return formula.program("Mesh"), lanes.reshape(LANES, -1, LANES)
