"""What runs in place of each e3nn module. It reads the module's weights anew in every call.

A stand-in returns None for a call that it does not cover, which then goes to the module.
"""

from abc import ABC, abstractmethod
from math import pi, prod, sqrt
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from forcebench.errors import Unsupported
from forcebench.integrations.common.known import require_known, require_known_tree
from forcebench.integrations.e3nn.deferred import (
    as_blocks,
    blocks_of,
    defer,
    form_of,
    may_defer,
    own_copy,
    resolved,
    skipped_by,
)
from forcebench.integrations.e3nn.forms import Gathered, Messages, Projected, product
from forcebench.integrations.e3nn.gradients import vanishing
from forcebench.integrations.e3nn.radial_table import RadialTable
from forcebench.integrations.e3nn.rules import Widths, is_matrix, tall_product, tall_silu
from forcebench.integrations.e3nn.tape import Tape
from forcebench.kernels.fusable import with_kernels
from forcebench.models.equivariant.convolution import Convolution
from forcebench.models.equivariant.layout import (
    join_blocks,
    shapes_of,
    split_blocks,
    summed,
    width,
)
from forcebench.models.layers.blocks import sort_into_blocks
from forcebench.models.layers.linear import GroupedProduct
from forcebench.models.mace.couplings import components
from forcebench.models.mace.harmonics import Harmonics

_LAYERS = {("_Layer", "normalize2mom"), ("_Layer", "NoneType")}


class StandIn(ABC):
    """Its constructor raises `Unsupported` or `InputError` for a module that it does not cover."""

    label: str

    @abstractmethod
    def __init__(self, module: Any, widths: Widths) -> None: ...

    @abstractmethod
    def __call__(self, module: Any, /, *args: Any, **kwargs: Any) -> Tensor | None: ...


class ForConvolution(StandIn):
    label = "convolution"

    def __init__(self, module: Any, widths: Widths) -> None:
        self._convolution = convolution = Convolution(module, native=True)
        self.table = RadialTable(convolution)
        widths.gathered.add(width(convolution.inputs))
        widths.weights.add(convolution.weight_numel)
        widths.sums.add(width(convolution.outputs))

    def __call__(
        self, module: Any, /, x: Any, y: Any, weight: Any = None, *, tape: Tape | None = None
    ) -> Tensor | None:
        convolution = self._convolution
        columns = width(convolution.inputs), convolution.harmonics, convolution.weight_numel
        for each, size in zip((x, y, weight), columns, strict=True):
            if not (is_matrix(each, x) and each.shape == (len(x), size)):
                return None
        table = self.table.instead_of(weight, tape) if tape and may_defer() else None
        y = own_copy(y)
        if type(features := form_of(x)) is not Gathered:
            features = _each_row(x := own_copy(x))
        weights: Any = form_of(weight)
        if type(weights) is not Projected:
            weights = weight = own_copy(weight)
        weights, skipped = table or (weights, [])
        messages = Messages(convolution, features, y, weights)
        return defer(messages, self._unfused, x, y, weight, skipped=skipped)

    def _unfused(self, x: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        features = _each_row(x)
        messages = Messages(self._convolution, features, y, weight)
        return join_blocks(messages.summed(features.rows, len(x)))


def _each_row(x: Tensor) -> Gathered:
    return Gathered([x[:, None]], torch.arange(len(x), device=x.device))


class ForLinear(StandIn):
    label = "linear map"

    def __init__(self, module: Any, widths: Widths) -> None:
        self._inputs, self._outputs = shapes_of(module.irreps_in), shapes_of(module.irreps_out)
        self._paths = [each for each in module.instructions if 0 not in each.path_shape]
        if not (module.internal_weights and module.weight_numel and module.weight.ndim == 1):
            raise Unsupported("it has no weights of its own, or several sets")
        self._sizes = [prod(path.path_shape) for path in self._paths if path.i_in >= 0]
        self._bias_sizes = [prod(path.path_shape) for path in self._paths if path.i_in < 0]

    def __call__(
        self, module: Any, /, features: Any, weight: Any = None, bias: Any = None
    ) -> Tensor | None:
        if weight is not None or bias is not None or not is_matrix(features, module.weight):
            return None
        if features.shape[1] != width(self._inputs):
            return None
        blocks = blocks_of(features, self._inputs)
        weights = iter(module.weight.split(self._sizes))
        biases = iter(module.bias.split(self._bias_sizes) if self._bias_sizes else ())
        terms: list[list[Tensor]] = [[] for _ in self._outputs]
        for path in self._paths:
            if path.i_in < 0:
                term = (path.path_weight * next(biases)).expand(len(features), 1, -1)
            else:
                matrix = path.path_weight * next(weights).view(path.path_shape)
                term = product(blocks[path.i_in].contiguous(), matrix)
            terms[path.i_out].append(term)
        return as_blocks(summed(terms, self._outputs, blocks[0]))


class ForSelfConnection(StandIn):
    """A fully connected product with scalars: a linear map that depends on the atom's element."""

    label = "self-connection"

    def __init__(self, module: Any, widths: Widths) -> None:
        self._inputs, self._outputs = shapes_of(module.irreps_in1), shapes_of(module.irreps_out)
        self._paths = [each for each in module.instructions if 0 not in each.path_shape]
        modes = {path.connection_mode for path in self._paths}
        if modes != {"uvw"} or not module.internal_weights or module.irreps_in2.lmax:
            raise Unsupported("it is not fully connected with scalars")
        self._attributes, self._product = module.irreps_in2.slices(), with_kernels(GroupedProduct())
        widths.gathered.add(module.irreps_in2.dim)

    def __call__(self, module: Any, /, x: Any, y: Any, weight: Any = None) -> Tensor | None:
        if weight is not None or not (is_matrix(x, module.weight) and is_matrix(y, x) and len(x)):
            return None
        if (x.shape, y.shape[1]) != ((len(y), width(self._inputs)), module.irreps_in2.dim):
            return None
        if (kinds := distinct_rows(y)) is None:
            return None
        (table, kind), features = kinds, blocks_of(x, self._inputs)
        rows, group, slot = sort_into_blocks(kind)
        blocks = [block[rows].flatten(1, 2) for block in features]
        weights = module.weight.split([prod(path.path_shape) for path in self._paths])
        terms: list[list[Tensor]] = [[] for _ in self._outputs]
        for path, flat in zip(self._paths, weights, strict=True):
            shape = self._outputs[path.i_out]
            factors = table[:, self._attributes[path.i_in2]] * (path.path_weight / sqrt(shape[0]))
            matrices = (factors @ flat.view(path.path_shape)).transpose(0, 1).contiguous()
            products = self._product(blocks[path.i_in1], matrices, group)
            terms[path.i_out].append(products.view(-1, *shape).index_select(0, slot))
        results = summed(terms, self._outputs, module.weight.new_empty(len(x), 0))
        if not (y.requires_grad and torch.is_grad_enabled()):
            return as_blocks(results)

        def unfused(attributes: Tensor, weight: Tensor, *blocks: Tensor) -> list[Tensor]:
            flat = module.forward(join_blocks(blocks), attributes, weight)
            return split_blocks(flat, self._outputs)

        # The table has a gradient for each element. This term holds the one for each atom.
        inputs = own_copy(y) - table.index_select(0, kind), module.weight, *features
        zeros = vanishing(unfused, skipped_by(y)[0], [each.shape for each in results], *inputs)
        return as_blocks([a + b for a, b in zip(results, zeros, strict=True)])


def distinct_rows(attributes: Tensor) -> tuple[Tensor, Tensor] | None:
    """Of embedded or one-hot elements, and which of those rows each atom has."""
    if type(form := form_of(attributes)) is Gathered:
        present, kind = form.rows.unique(return_inverse=True)
        return join_blocks(form.blocks).index_select(0, present), kind
    if (values := resolved(attributes)).requires_grad:
        return None
    largest, kind = values.max(1)
    if not ((largest == 1) & (values.count_nonzero(1) == 1)).all():
        return None
    present, kind = kind.unique(return_inverse=True)
    return functional.one_hot(present, values.shape[1]).to(values), kind


class ForGate(StandIn):
    label = "gate"

    def __init__(self, module: Any, widths: Widths) -> None:
        for part in (module.sc, module.mul):  # its activations are called as they are
            require_known_tree(part, generated="_compiled")
        self._inputs, self._cuts = shapes_of(module.sc.cut.irreps_in), module.sc.cut.instructions

    def __call__(self, module: Any, /, features: Any) -> Tensor | None:
        if not (is_matrix(features) and 0 < features.shape[1] == width(self._inputs)):
            return None
        blocks = blocks_of(features, self._inputs)
        scalars, gates, gated = ([blocks[place] for place in cut] for cut in self._cuts)
        result = [_activated(module.act_scalars, scalars)] if scalars else []
        if gates:
            factors = _activated(module.act_gates, gates).split([x.shape[2] for x in gated], 2)
            result += [block * factor for block, factor in zip(gated, factors, strict=True)]
        return as_blocks(result)


def _activated(activation: nn.Module, blocks: list[Tensor]) -> Tensor:
    return activation(torch.cat(blocks, 2).squeeze(1)).unsqueeze(1)


class ForRadialNetwork(StandIn):
    """Each constant factor goes into the next layer's weights, and costs no pass over the edges."""

    label = "radial network"

    def __init__(self, module: Any, widths: Widths) -> None:
        self._widths = widths
        for layer in module:
            require_known(layer)
            if layer.act is not None:
                require_known(layer.act)
            if (type(layer).__name__, type(layer.act).__name__) not in _LAYERS:
                raise Unsupported("its layers are not e3nn's")

    def __call__(self, module: Any, /, input: Any) -> Tensor | None:
        if not (is_matrix(input, module[0].weight) and input.shape[1] == module[0].h_in):
            return None
        x, factor = input, 1.0
        for layer in module:
            factor /= sqrt(layer.h_in * layer.var_in)
            if layer.act is None:
                factor *= sqrt(layer.var_out)
            matrix, factor = layer.weight * factor, 1.0
            tall = tall_product(self._widths, x, matrix)
            x = resolved(x) @ matrix if tall is None else tall
            if layer.act is not None:
                function, x = layer.act.f, resolved(x)
                is_silu = function is functional.silu or (
                    type(function) is nn.SiLU and "forward" not in vars(function)
                )
                activated = tall_silu(self._widths, x) if is_silu else None
                x = function(x) if activated is None else activated
                factor = (1.0 if layer.act._is_id else layer.act.cst) * sqrt(layer.var_out)
        return x if factor == 1 else x * factor


class ForHarmonics(StandIn):
    label = "basis of harmonics"

    def __init__(self, module: Any, widths: Widths) -> None:
        self._degrees = module._ls_list
        if not max(self._degrees):
            raise Unsupported("it is constant")
        self._harmonics = Harmonics(max(self._degrees))

    def __call__(self, module: Any, /, x: Any) -> Tensor | None:
        if not (is_matrix(x) and x.shape[1] == 3):
            return None
        x = functional.normalize(resolved(x), dim=1) if module.normalize else own_copy(x)
        harmonics, degrees = self._harmonics.native(x), self._degrees
        if module.normalization == "component" and degrees == list(range(len(degrees))):
            return harmonics
        squares = {
            ell: {"component": 1, "integral": 4 * pi, "norm": 2 * ell + 1}[module.normalization]
            for ell in degrees
        }
        return torch.cat([harmonics[:, components(n)] / sqrt(squares[n]) for n in degrees], 1)
