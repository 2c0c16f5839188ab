"""The modules of eSEN and UMA on the SO(2) kernels."""

from functools import cache, reduce
from itertools import count
from operator import add
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from forcebench.errors import Unsupported
from forcebench.integrations.common.adapter import Arguments
from forcebench.integrations.common.known import require_known
from forcebench.integrations.common.overrides import Override, Overrides, require_exactly
from forcebench.kernels.matmul import matmul
from forcebench.models.so2.convolution import (
    Frames,
    Orders,
    Scaling,
    gated,
    mixed,
    to_atoms,
    to_edges,
)
from forcebench.models.so2.wigner import MOST_L, onto_y, wigner_matrices
from forcebench.verify.probes import few_atoms


class Convolution(Override):
    __slots__ = ()
    label = "SO(2) convolution"

    @staticmethod
    def require_covered(module: Any) -> None:
        first, second = module.so2_conv_1, module.so2_conv_2
        require_exactly("ExecutionBackend", module.backend)
        require_exactly("GateActivation", module.act)
        require_exactly("SiLU", module.act.scalar_act)
        require_exactly("Sigmoid", module.act.gate_act)
        require_exactly("SO2_Convolution", first, second)
        for layer in (first, second):
            require_exactly("SO2_m_Conv", *layer.so2_m_conv)
            for linear in _linears(layer):
                require_exactly("MOLE" if _has_experts(linear) else "Linear", linear)
            if any(linear.bias is not None for linear in _linears(layer)[1:]):
                raise Unsupported("an order above 0 has a bias")
        if first.rad_func is None or second.rad_func is not None:
            raise Unsupported("its radial network is not in its first layer alone")

    def forward_chunk(
        self,
        features: Tensor,
        atoms: int,
        edge_features: Tensor,
        edges: Tensor,
        there: Tensor,
        back: Tensor,
        receivers: Tensor,
        first_edge: int = 0,
    ) -> Tensor:
        orders = Orders(self.lmax, self.mmax, three_products=True)
        layers = self.so2_conv_1, self.so2_conv_2
        radial = layers[0].rad_func(edge_features).unflatten(1, (-1, self.sphere_channels))
        weights = [[_weights(linear) for linear in _linears(layer)] for layer in layers]

        def messages(structure: int, *rows: Tensor) -> Tensor:
            def linear(place: int, x: list[Tensor]) -> list[Tensor]:
                own = [(w if w.ndim == 2 else w[structure]).T for w in weights[place]]
                layer = layers[place]
                return mixed(orders, x, own, layer.m_output_channels, layer.fc_m0.bias)

            radial, edges, there, back, receivers = rows
            ends = [(features, edges[:, 0]), (features, edges[:, 1])]
            x = to_edges(orders, ends, _frames(there), radial, _each_on_its_own(orders))
            x = linear(1, gated(orders, linear(0, x)))
            return to_atoms(orders, x, _frames(back.mT), receivers, atoms)

        rows = radial, edges.T, there, back, receivers
        experts = [x for layer in layers for x in _linears(layer) if _has_experts(x)]
        if not experts:
            return messages(0, *rows)
        # Each structure has its own mixture, and its edges lie together.
        ends = (experts[0].global_mole_tensors.mole_sizes.cumsum(0) - first_edge).clamp(
            0, len(back)
        )
        sizes = ends.diff(prepend=ends.new_zeros(1)).tolist()
        parts = zip(*(x.split(sizes) if len(sizes) > 1 else [x] for x in rows), strict=True)
        return reduce(add, (messages(n, *part) for n, part in enumerate(parts) if sizes[n]))


class FirstFeatures(Override):
    __slots__ = ()
    label = "edge embedding"

    @staticmethod
    def require_covered(module: Any) -> None:
        require_exactly("ExecutionBackend", module.backend)

    def forward_chunk(
        self, features: Tensor, edge_features: Tensor, receivers: Tensor, back: Tensor
    ) -> Tensor:
        radial = self.rad_func(edge_features).unflatten(1, (-1, self.sphere_channels))
        frames = _frames(back[:, :, : self.lmax + 1].mT)
        total = to_atoms(Orders(self.lmax, 0), [radial], frames, receivers, len(features))
        return features + total / self.rescale_factor


class RadialNetwork(Override):
    __slots__ = ()
    label = "radial network"

    @staticmethod
    def require_covered(module: Any) -> None:
        require_exactly("Sequential", module.net)
        require_exactly("Linear", *module.net[::3])

    def forward(self, x: Tensor) -> Tensor:
        for place, layer in enumerate(self.net):
            x = layer(x) if place % 3 else matmul(x, layer.weight.T, layer.bias)
        return x


class WignerMatrices(Override):
    __slots__ = ()
    label = "Wigner matrices"

    @staticmethod
    def require_covered(module: Any) -> None:
        """Our frames are turned about their edges, which only modules that we know cannot see."""
        if module.lmax > MOST_L:
            raise Unsupported(f"its Wigner matrices go above l = {MOST_L}")
        if not module.use_quaternion_wigner:
            raise Unsupported("its Euler angles have other derivatives than a rotation has")
        require_exactly("EdgeDegreeEmbedding", module.edge_degree_embedding)
        require_exactly("eSCNMD_Block", *module.blocks)
        for block in module.blocks:
            require_known(block.edge_wise)
            Convolution.require_covered(block.edge_wise)

    def _get_rotmat_and_wigner(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        # The package turns each frame at random. Whoever draws next gets the same numbers.
        torch.rand(len(vectors), dtype=vectors.dtype, device=vectors.device)
        matrices = wigner_matrices(onto_y(vectors), self.lmax)
        return matrices, matrices.mT


class ESENOverrides(Overrides):
    by_class: ClassVar = {
        "Edgewise": Convolution,
        "EdgeDegreeEmbedding": FirstFeatures,
        "RadialMLP": RadialNetwork,
        "eSCNMDBackbone": WignerMatrices,
    }
    set_by_each_call = "global_mole_tensors", "counter", "plot_ready", "fig", "axs"
    unused_methods = ("on_predict_check",)  # which merging UMA's experts replaces

    def __init__(self, model: nn.Module) -> None:
        require_known(model, self.unused_methods)  # whose Wigner matrices are block-diagonal
        super().__init__(model)

    def for_check(self, copy: nn.Module, dtype: torch.dtype) -> nn.Module:
        vars(copy)["log_MOLE_stats"] = lambda: None  # in training it opens a figure
        return copy

    def probe(self, call: Arguments) -> tuple[Arguments, Tensor]:
        ((name, data),) = call.items()
        atoms, structures, batch = few_atoms(data["pos"], data["batch"])
        places = torch.full_like(data["batch"], -1)
        places[atoms] = torch.arange(len(atoms), device=atoms.device)
        edges = places[data["edge_index"]]
        kept = (edges >= 0).all(0).nonzero()[:, 0]
        kept = kept[batch[edges[0, kept]].argsort(stable=True)]
        datasets = data.get("dataset", None)
        datasets = [datasets] if isinstance(datasets, str) else datasets
        cut = type(data)(
            **{x: data[x].detach()[atoms] for x in ("pos", "atomic_numbers", "fixed", "tags")},
            **{x: data[x].detach()[structures] for x in ("cell", "pbc", "charge", "spin")},
            natoms=batch.bincount(),
            edge_index=edges[:, kept],
            cell_offsets=data["cell_offsets"][kept],
            nedges=batch[edges[0, kept]].bincount(minlength=len(structures)),
            batch=batch,
            sid=[""] * len(structures),
            dataset=datasets and [datasets[place] for place in structures.tolist()],
        )
        return {name: cut}, cut.pos.requires_grad_()


def _frames(matrices: Tensor) -> Frames:
    return Frames(matrices, tuple(range(matrices.shape[1])))


def _linears(layer: Any) -> list[Any]:
    return [layer.fc_m0, *(order.fc for order in layer.so2_m_conv)]


def _has_experts(linear: Any) -> bool:
    return hasattr(linear, "global_mole_tensors")


def _weights(linear: Any) -> Tensor:
    """(outputs, inputs), or such a matrix for each structure."""
    if _has_experts(linear):
        shares = linear.global_mole_tensors.expert_mixing_coefficients
        return torch.tensordot(shares, linear.weights, 1)
    return linear.weight


@cache
def _each_on_its_own(orders: Orders) -> Scaling:
    """A radial function for each order, degree and end of the edge."""
    places = count()
    return tuple(
        tuple(((next(places), ell, end),) for ell in range(len(degrees)) for end in range(2))
        for degrees in orders.degrees()
    )
