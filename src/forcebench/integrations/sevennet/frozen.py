"""SevenNet's sequence of modules, cut at each convolution."""

from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from forcebench.core.declared import first_tensor
from forcebench.errors import Unsupported
from forcebench.frozen.layers import Layers, Rows
from forcebench.integrations.e3nn.frozen import PackageLayer, chained
from forcebench.models.layers.frozen import one_kind

_KEPT = "self_cont_tmp"  # sevenn's key for the self-connection


def frozen_layers(network: Any, elements: list[int]) -> Layers:
    modules = dict(network.named_children())
    edges, names = modules.pop("edge_embedding"), list(modules)
    cuts = [n for n, name in enumerate(names) if name.endswith("_convolution")]
    kinds = {tuple(type(modules[name]).__name__ for name in names[n : n + 2]) for n in cuts}
    if kinds != {("IrrepsConvolution", "IrrepsLinear")}:
        raise Unsupported("its convolutions are not those that SevenNet runs on e3nn")
    sequence, start = list(modules.values()), names.index("onehot_to_feature_x")
    like = first_tensor(network)
    types = torch.tensor([network.type_map[number] for number in elements], device="cpu")

    def run(part: list[nn.Module], species: Tensor, given: dict[str, Tensor]) -> Rows:
        data = {"x": types[species], "batch": torch.zeros_like(species)}
        for module in sequence[:start]:
            data = module(data)
        # It marks the elements in float32, in any model.
        data = {key: x.to(like.dtype) if x.is_floating_point() else x for key, x in data.items()}
        data |= given
        for module in part:
            data = module(data)
        if "atomic_energy" in data:
            return Rows(energies=data["atomic_energy"][:, 0])
        return Rows(data["x"], data.get(_KEPT, data["x"][:, :0]))

    def rest(part: list[nn.Module], sums: Tensor, kept: Tensor, species: Tensor) -> Rows:
        return run(part, species, {"x": sums, _KEPT: kept})

    def linear(module: nn.Module, sums: Tensor) -> Any:
        return run([module], types.new_zeros(len(sums)), {"x": sums}).sent

    layers = [
        PackageLayer(
            sequence[cut].convolution,
            edges.spherical.sph,
            partial(_radial, float(sequence[cut].denominator)),
            nn.ModuleList([edges.basis_function, edges.cutoff_function, sequence[cut].weight_nn]),
            one_kind(len(elements)),
            network.cutoff,
            partial(linear, sequence[cut + 1]),
            sequence[cut + 1].linear.irreps_out,
            partial(rest, sequence[cut + 2 : end]),
        )
        for cut, end in pairwise([*cuts, names.index("reduce_total_enegy")])
    ]
    first: Any = run(sequence[start : cuts[0]], torch.arange(len(elements), device="cpu"), {})
    return chained(layers, first.sent, first.kept)


def _radial(denominator: float, modules: Any, distances: Tensor, _: Tensor) -> Tensor:
    basis, envelope, network = modules
    return network(basis(distances) * envelope(distances)[:, None]) / denominator
