"""NequIP's sequence of modules, cut at each convolution."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from forcebench.errors import Unsupported
from forcebench.frozen.layers import Block, Layers, Rows
from forcebench.integrations.e3nn.frozen import PackageLayer, chained
from forcebench.models.layers.frozen import one_kind

_RADIAL = ("edge_norm", "bessel_encode", "factor")
_READOUT = ("per_atom_energy_readout", "per_type_energy_scale_shift")
_OTHERS = ("type_embed", "spharm", "pair_potential", "total_energy_sum")


def frozen_layers(network: Any, species: int, cutoff: float) -> Layers:
    modules = dict(network.model.func.named_children())
    own = [modules.pop(name) for name in list(modules) if name.endswith("_convnet")]
    if {*modules, "pair_potential"} != {*_RADIAL, *_READOUT, *_OTHERS}:
        raise Unsupported(f"its modules are not those of NequIP's builder: {', '.join(modules)}")
    if {type(layer.conv.tp_scatter).__name__ for layer in own} != {"TensorProductScatter"}:
        raise Unsupported("its convolutions are not those that NequIP runs on e3nn")
    every = torch.arange(species, device="cpu")
    embedded = modules["type_embed"]({"atom_types": every})

    def before(layer: Any, x: Tensor, types: Tensor) -> Rows:
        """It keeps the self-connection, and the features for a residual."""
        conv = layer.conv
        data = {"node_features": conv.linear_1(x), "atom_types": types}
        connected = x[:, :0] if conv.sc is None else conv.sc(x, embedded["node_attrs"][types])
        kept = torch.cat([connected, x], 1) if layer.resnet else connected
        return Rows(conv.avg_num_neighbors_norm(data)["node_features"], kept)

    def rest(depth: int, x: Tensor, kept: Tensor, types: Tensor) -> Rows:
        layer = own[depth]
        x = layer.equivariant_nonlin(x if layer.conv.sc is None else x + kept[:, : x.shape[1]])
        x = x + kept[:, -x.shape[1] :] if layer.resnet else x
        if depth + 1 < len(own):
            return before(own[depth + 1], x, types)
        data = {"node_features": x, "atom_types": types}
        for name in _READOUT:
            data = modules[name](data)
        return Rows(energies=data["atomic_energy"][:, 0])

    def radial(sequence: Any, distances: Tensor, kinds: Tensor) -> Tensor:
        data = _edges(pad(distances[:, None], (0, 2)), every, kinds // species, kinds % species)
        for module in sequence[:-1]:
            data = module(data)
        return sequence[-1](data["edge_embedding"])

    by_pair = modules["edge_norm"]._per_edge_type
    kinds = every[:, None] * species + every if by_pair else one_kind(species)
    layers = [
        PackageLayer(
            layer.conv.tp_scatter.tp,
            modules["spharm"].sh,
            radial,
            nn.ModuleList([*(modules[name] for name in _RADIAL), layer.conv.edge_mlp]),
            kinds,
            cutoff,
            layer.conv.linear_2,
            layer.conv.linear_2.irreps_out,
            partial(rest, depth),
        )
        for depth, layer in enumerate(own)
    ]
    first: Any = before(own[0], embedded["node_features"], every)
    result = chained(layers, first.sent, first.kept)
    if "pair_potential" not in modules:
        return result
    last = _WithPairPotential(layers[-1], modules["edge_norm"], modules["pair_potential"])
    return result._replace(layers=[*layers[:-1], last])


class _WithPairPotential:
    sends = keeps = 0

    def __init__(self, layer: PackageLayer, *modules: nn.Module) -> None:
        self._layer, self._modules = layer, modules

    def __call__(self, sent: Tensor, kept: Tensor, vectors: Tensor, block: Block) -> Rows:
        atoms, types = len(block.species), torch.cat([block.species, block.source_species])
        data = _edges(vectors, types, block.receivers, block.senders + atoms)
        for module in self._modules:
            data = module(data)
        learnt: Any = self._layer(sent, kept, vectors, block).energies
        return Rows(energies=learnt + data["atomic_energy"][:atoms, 0])


def _edges(vectors: Tensor, types: Tensor, receivers: Tensor, senders: Tensor) -> dict[str, Tensor]:
    """Its geometry is float64 in any model. It counts the atoms by their positions."""
    return {
        "edge_vectors": vectors.double(),
        "edge_index": torch.stack([receivers, senders]),
        "atom_types": types,
        "pos": vectors.new_zeros(len(types), 3),
    }
