"""DPA-4's modules on the SO(2) kernels."""

from functools import cache
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from forcebench.core.declared import first_tensor
from forcebench.errors import Unsupported
from forcebench.integrations.common.adapter import Arguments, refuse
from forcebench.integrations.common.known import require_known
from forcebench.integrations.common.overrides import Override, Overrides, require_exactly
from forcebench.integrations.deepmd.call import DeePMDAdapter, knots
from forcebench.integrations.deepmd.dpa4_atoms import Environment, GridNetwork
from forcebench.kernels.matmul import matmul
from forcebench.kernels.products import added
from forcebench.models.so2.convolution import (
    Frames,
    Orders,
    Scaling,
    gated,
    mixed,
    to_atoms,
    to_edges,
)
from forcebench.models.so2.wigner import MOST_L, wigner_matrices

# The frames, and each focus's last products with its share of the edge.
_Messages = tuple[Frames, list[list[Tensor]], Tensor | None]


class Convolution(Override):
    """The package's forward has a branch for a fused sum, which it takes only outside training.

    We give it the two halves of that branch, and it does the attention and the atoms' part.
    """

    __slots__ = ()
    label = "SO(2) convolution"
    use_flash_atten = property(lambda _: True)
    training = property(lambda _: False)

    @staticmethod
    def require_covered(module: Any) -> None:
        switches = "edge_cartesian so2_norm use_so2_attn_res layer_scale s2_activation mlp_bias"
        parts = "node_wise_grid_product attn_focus_mix attn_v_proj attn_o_proj atten_f_mix"
        refuse(**{name: getattr(module, name) for name in f"{switches} {parts}".split()})
        if not (module.n_atten_head and module.mixing_layers and module.lmax):
            raise Unsupported("it has no attention, no mixing layer or only scalars")
        *gates, last = module.non_linearities
        require_exactly("Identity", last, *module.so2_inter_norms)
        require_exactly("SO2Linear", *module.so2_linears)
        require_exactly("GatedActivation", *gates)
        require_exactly("FocusLinear", *(gate.gate_linear for gate in gates))
        require_exactly("ActivationFn", *(gate.scalar_act for gate in gates))
        if any(x.mlp_bias for x in module.so2_linears) or any(
            x.gate_linear.use_bias for x in gates
        ):
            raise Unsupported("a mixing layer has a bias")
        if any(gate.scalar_act.activation.lower() != "silu" for gate in gates):
            raise Unsupported("its activation is not SiLU")
        if module.radial_hidden_proj is not None:
            require_exactly("ChannelLinear", module.radial_hidden_proj)
        if module.radial_degree_mixer is not None:
            require_exactly("DynamicRadialDegreeMixer", module.radial_degree_mixer)

    def so2_message(
        self, features: Tensor, edges: Any, radial: Tensor, return_local: bool
    ) -> tuple[_Messages, Tensor]:
        orders = Orders(self.lmax, self.mmax)
        frames, mixer = _frames(edges.D_full, orders), self.radial_degree_mixer
        if self.radial_hidden_proj is not None:
            radial = self.radial_hidden_proj(radial)
        weights, copies = radial, [features]
        if mixer is not None:
            weights = matmul(radial.flatten(1), mixer.weight, None)
            if mixer.channel_basis is not None:  # a channel's factor passes through the rotation
                copies = [features * basis for basis in mixer.channel_basis]
            elif mixer.mode == "degree_channel":
                weights = weights.unflatten(1, (-1, self.hidden_channels))
        scaling = _between_degrees(orders, len(copies)) if mixer else _by_degree(orders)
        streams = []
        for focus in range(self.n_focus):
            gathered = [(self._of(focus, x), edges.src) for x in copies]
            own = self._of(focus, weights) if weights.ndim == 3 else weights
            streams.append(to_edges(orders, gathered, frames, own, scaling))
        shares = None
        if self.focus_compete and self.n_focus > 1:
            shares = self._focus_alpha(torch.stack([x[0][:, 0] for x in streams], 1))
        products = [self._mixing(orders, focus, x) for focus, x in enumerate(streams)]
        return (frames, products, shares), radial

    def _mixing(self, orders: Orders, focus: int, x: list[Tensor]) -> list[Tensor]:
        """Each layer adds to its input. The last is linear, so that sum goes into its weights."""
        channels = self.so2_focus_dim
        *layers, last = (
            [self._of(focus, weight) for weight in (layer.weight_m0, *layer.weight_m)]
            for layer in self.so2_linears
        )
        for (zeroth, *others), gate in zip(layers, self.non_linearities, strict=False):
            logits = zeroth[:, :channels] @ self._of(focus, gate.gate_linear.weight)
            products = mixed(orders, x, [torch.cat([logits, zeroth], 1), *others], channels)
            x = added(gated(orders, products), x)
        last = [w + torch.eye(*w.shape, dtype=w.dtype, device=w.device) for w in last]
        return mixed(orders, x, last, channels)

    def _of(self, focus: int, x: Tensor) -> Tensor:
        return x.chunk(self.n_focus, -1)[focus] if self.n_focus > 1 else x

    # Properties, as the module has attributes of these names.
    _build_row_ptr_fn = property(lambda _: lambda receivers, atoms: atoms)
    _flash_atten_fn = property(lambda self: self._summed)

    def _summed(
        self,
        messages: _Messages,
        _: Tensor,
        rescale: Tensor,
        attention: Tensor,
        atoms: int,
        receivers: Tensor,
        max_l: int,
        heads: int,
    ) -> Tensor:
        (frames, products, shares), orders = messages, Orders(max_l, self.mmax)
        if shares is not None:
            attention = attention * shares[:, :, None]
        sums = []
        for x, weight in zip(products, attention.unbind(1), strict=True):
            if heads > 1:
                weight = weight.repeat_interleave(self.head_dim, 1)[:, None]
            sums.append(to_atoms(orders, x, frames, receivers, atoms, weight))
        return torch.cat(sums, 2) * rescale[:, None]


class WignerMatrices(Override):
    __slots__ = ()
    label = "Wigner matrices"

    @staticmethod
    def require_covered(module: Any) -> None:
        if module.lmax > MOST_L:
            raise Unsupported(f"its Wigner matrices go above l = {MOST_L}")

    def forward(self, quaternions: Tensor) -> tuple[Tensor, Tensor]:
        w, x, y, z = quaternions.to(self.dtype).unbind(1)
        matrices = wigner_matrices(torch.stack([w, -y, -z, x], 1), self.lmax)  # in e3nn's axes
        return matrices, matrices.mT


class FirstFeatures(Override):
    __slots__ = ()
    label = "edge embedding"

    def forward(
        self, *, n_nodes: int, edge_cache: Any, radial_feat: Tensor, **others: Tensor | None
    ) -> Tensor:
        if any(x is not None for x in others.values()):  # spins, or more degrees than the edges
            return super().forward(  # type: ignore[misc]
                n_nodes=n_nodes, edge_cache=edge_cache, radial_feat=radial_feat, **others
            )
        orders, edges = Orders(self.lmax, 0), edge_cache
        radial, frames = nn.functional.pad(radial_feat, (0, 0, 1, 0)), _frames(edges.D_full, orders)
        total = to_atoms(orders, [radial], frames, edges.dst, n_nodes, edges.edge_src_gate)
        return total * edges.inv_sqrt_deg


class DPA4Overrides(Overrides):
    by_class: ClassVar = {
        "SO2Convolution": Convolution,
        "WignerDCalculator": WignerMatrices,
        "GeometricInitialEmbedding": FirstFeatures,
        "EnvironmentInitialEmbedding": Environment,
        "SO3GridNet": GridNetwork,
    }
    constructors = DeePMDAdapter.constructors

    def __init__(self, model: Any) -> None:
        descriptor = model.get_descriptor()
        for module in (descriptor, descriptor.wigner_calc):  # whose matrices are block-diagonal
            require_known(module)
        if model.use_compile or model._env_use_compile_infer:
            raise Unsupported("it compiles itself; switch off use_compile and DP_COMPILE_INFER")
        if first_tensor(model).is_cuda and (descriptor.use_amp or descriptor.use_amp_infer):
            raise Unsupported("there are no kernels for mixed precision; switch off use_amp")
        super().__init__(model)

    def probe(self, call: Arguments) -> tuple[Arguments, Tensor]:
        cut = knots(call)
        return cut, cut["coord"]


def _frames(matrices: Tensor, orders: Orders) -> Frames:
    """Its matrices' rows are by degree, and the real part of an order is at -m."""
    signed = [(ms, m) for m, ms in enumerate(orders.degrees()) for m in sorted({-m, m})]
    return Frames(matrices, tuple(ell * (ell + 1) + m for degrees, m in signed for ell in degrees))


@cache
def _by_degree(orders: Orders) -> Scaling:
    return tuple(tuple(((ell, ell - ls[0], 0),) for ell in ls) for ls in orders.degrees())


@cache
def _between_degrees(orders: Orders, rank: int) -> Scaling:
    """A radial function for each order, degree in, degree out and rank, in that order."""
    scaling, start = [], 0
    for size in map(len, orders.degrees()):
        terms = [(i, k) for i in range(size) for k in range(rank)]
        scaling.append(
            tuple(
                tuple((start + (i * size + out) * rank + k, i, k) for i, k in terms)
                for out in range(size)
            )
        )
        start += size * size * rank
    return tuple(scaling)
