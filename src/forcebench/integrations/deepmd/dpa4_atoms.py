"""DPA-4's modules beside its convolution: the first environment, and the products on a grid."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from forcebench.errors import Unsupported
from forcebench.integrations.common.overrides import Override, require_exactly
from forcebench.kernels.matmul import matmul
from forcebench.kernels.op import run
from forcebench.kernels.program import OWN_ROW, Formula, Program
from forcebench.models.layers.activations import ACTIVATIONS, Activation
from forcebench.models.so2.grid import grid_product

_SILU = Activation("silu")
_GRID_PRODUCTS = WeakIdKeyDictionary()  # by the matrix that leads to the grid


class Environment(Override):
    """Consecutive linear maps become one, and the last is applied after the sum over the edges."""

    __slots__ = ()
    label = "environment"

    @staticmethod
    def require_covered(module: Any) -> None:
        layers = [module.rbf_proj_layer1, module.rbf_proj_layer2, module.g_layer1, module.g_layer2]
        require_exactly("MLPLayer", *layers)
        require_exactly("ActivationFn", *(layer.activate for layer in layers))
        require_exactly("SeZMTypeEmbedding", module.env_type_embed)
        if [layer.activate.activation.lower() for layer in layers] != ["silu", "linear"] * 2:
            raise Unsupported("its activation is not SiLU")
        if any(x.bias is not None or x.idt is not None or x.resnet for x in layers):
            raise Unsupported("its layers have a bias or a shortcut")
        if module.spin_flags is not None:
            raise Unsupported("it reads spins")

    def forward(self, *, edge_cache: Any, atype_flat: Tensor, n_nodes: int, spin: None) -> Tensor:
        edges, sizes = edge_cache, [self.rbf_out_dim, self.type_dim, self.type_dim]
        of_distance, *of_ends = self.g_layer1.matrix.split(sizes)
        hidden = _SILU.native(matmul(edges.edge_rbf, self.rbf_proj_layer1.matrix, None))
        hidden = matmul(hidden, self.rbf_proj_layer2.matrix @ of_distance, None)
        elements = self.env_type_embed(atype_flat)
        inverse = (edges.edge_vec.square().sum(1, keepdim=True) + self.eps_sq_tensor).rsqrt()
        weight = edges.edge_env * inverse
        if edges.edge_src_gate is not None:
            weight = weight * edges.edge_src_gate
        rows = torch.cat([weight, weight * inverse * edges.edge_vec], 1)
        terms = [x[:, None] for x in (hidden, *(elements @ matrix for matrix in of_ends))]
        (sums,) = run(_environment_sum(), [rows, *terms], [edges.src, edges.dst], [n_nodes])
        sums = sums * edges.inv_sqrt_deg @ self.g_layer2.matrix
        return self.output_proj((sums.mT @ sums[:, :, : self.axis_dim]).flatten(1))


@cache
def _environment_sum() -> Program:
    formula = Formula()
    sender, receiver = formula.index(), formula.index()
    row = formula.input(4, channelled=False)[OWN_ROW]
    hidden: Any = sum(formula.input(1)[place][0] for place in (OWN_ROW, sender, receiver))
    formula.add(formula.output(4), receiver, row * ACTIVATIONS["silu"].formula(hidden))
    return formula.program("environment_sum")


class GridNetwork(Override):
    """Its `grid_op` multiplies two functions on the grid, with linear maps before and after."""

    __slots__ = ()
    label = "grid product"

    @staticmethod
    def require_covered(module: Any) -> None:
        operation = {"glu": "GridProduct", "mlp": "GridMLP", "branch": "GridBranch"}
        require_exactly(operation[module.op_type], module.grid_op)
        require_exactly("ChannelLinear", *module.grid_op.children())
        if any(linear.use_bias for linear in module.grid_op.children()):
            raise Unsupported("its linear maps have a bias")
        _GRID_PRODUCTS.pop(module.projector.to_grid_mat, None)
        _program(module.projector)

    def grid_op(self, left: Tensor, right: Tensor, scalars: Tensor, **_: Any) -> Tensor:
        """Each is (atoms, components, foci, frames x channels)."""
        operation = self._modules["grid_op"]
        left, right = (x.unflatten(3, (self.n_frames, -1)).movedim(2, 0) for x in (left, right))
        if self.op_type == "mlp" and self.mode == "self":
            left = right = torch.cat([left, right], -1)
        if self.op_type != "glu":
            left, right = _linear(left, operation.left_proj), _linear(right, operation.right_proj)
        rows = [x.flatten(2, 3).flatten(0, 1) for x in (left, right)]
        product = run(_program(self.projector), rows, [], [len(rows[0])])[0].view(left.shape)
        if self.op_type == "branch":
            shares = operation.router(scalars).softmax(-1).transpose(0, 1)
            branches = product.unflatten(4, (operation.n_branches, -1))
            product = (branches * shares[:, :, None, None, :, None]).sum(4)
        if self.op_type != "glu":
            product = _linear(product, operation.out_proj)
        return product.movedim(0, 2).flatten(3)


def _linear(x: Tensor, layer: Any) -> Tensor:
    return matmul(x.flatten(0, -2), layer.weight, None).unflatten(0, x.shape[:-1])


def _program(projector: Any) -> Program:
    if (key := projector.to_grid_mat) not in _GRID_PRODUCTS:
        _GRID_PRODUCTS[key] = grid_product(key, projector.from_grid_mat)
    return _GRID_PRODUCTS[key]
