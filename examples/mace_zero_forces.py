"""A compiled MACE's forces are zero across a graph break, on torch 2.7 and 2.13.

Needs mace-torch and cuequivariance-torch, and no GPU. docs/pitfalls.md has the cause.
"""

# mypy: disable-error-code="import-not-found"

from collections.abc import Callable

# isort: off
from mace import modules  # first: e3nn 0.4.4 loads only with the switch that mace sets on import
from e3nn import o3

# isort: on
import numpy as np
import torch
from mace.modules import utils
from mace.modules.wrapper_ops import CuEquivarianceConfig
from mace.tools.compile import prepare
from torch import Tensor, nn


def build() -> nn.Module:
    return modules.ScaleShiftMACE(
        r_max=5.0,
        num_bessel=4,
        num_polynomial_cutoff=5,
        max_ell=1,
        interaction_cls=modules.RealAgnosticResidualInteractionBlock,
        interaction_cls_first=modules.RealAgnosticResidualInteractionBlock,
        num_interactions=1,
        num_elements=1,
        atomic_numbers=[1],
        hidden_irreps=o3.Irreps("8x0e"),
        MLP_irreps=o3.Irreps("8x0e"),
        gate=nn.functional.silu,
        correlation=1,
        atomic_energies=np.zeros(1),
        atomic_inter_scale=1.0,
        atomic_inter_shift=0.0,
        avg_num_neighbors=1.0,
        use_reduced_cg=True,
        cueq_config=CuEquivarianceConfig(True, "ir_mul", group="O3_e3nn", optimize_all=True),
    )


def dimer() -> dict[str, Tensor]:
    return {
        "positions": torch.tensor([[0.0, 0.0, 0.0], [1.0, 0.0, 0.0]], requires_grad=True),
        "node_attrs": torch.ones(2, 1),
        "edge_index": torch.tensor([[0, 1], [1, 0]]),
        "shifts": torch.zeros(2, 3),
        "unit_shifts": torch.zeros(2, 3),
        "cell": torch.zeros(3, 3),
        "batch": torch.tensor([0, 0]),
        "ptr": torch.tensor([0, 2]),
    }


def show(name: str, run: Callable[..., dict[str, Tensor]]) -> None:
    torch.compiler.reset()
    out = run(dimer(), training=True)
    print(f"{name}: energy {out['energy'].item():.5f}, force {out['forces'][0, 0].item():.5f}")


def main() -> None:
    torch.manual_seed(0)
    model = prepare(build)()
    # The fault is in how the graph is cut, so the backend that needs no C++ compiler will do.
    compiled = torch.compile(model, backend="aot_eager")
    show("eager", model)
    show("compiled", compiled)
    # Stands in for a CUDA kernel that Dynamo cannot trace. cuEquivariance's CPU code has none.
    product = model.interactions[0].conv_tp
    product.forward = torch.compiler.disable(product.forward)
    show("compiled, with a break", compiled)
    utils.compute_forces = torch.compiler.disable(utils.compute_forces)
    show("the same, with autograd.grad outside the graphs", compiled)


if __name__ == "__main__":
    main()
