"""mace-torch, on e3nn or on cuEquivariance."""

# mypy: disable-error-code="import-not-found"

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from typing import Any

# isort: off
from mace import modules  # first: e3nn 0.4.4 loads only with the switch that mace sets on import
from e3nn import o3

# isort: on
import numpy as np
import torch
from mace.modules.wrapper_ops import CUET_AVAILABLE, CuEquivarianceConfig, OEQConfig
from mace.tools import compile as recipe
from torch import Tensor, nn

from forcebench._torch.dispatch import values_are_hidden
from forcebench._torch.modules import optimized_execution, with_same_parameters
from forcebench.core.batch import Batch, Topology
from forcebench.core.derivatives import Outputs
from forcebench.errors import InputError, Unavailable
from forcebench.integrations.common.benchmark import element_indices

_CUDA_PACKAGES = {
    "cuequivariance": "cuequivariance_ops_torch",
    "unfused": "cuequivariance_ops_torch",  # its tensor product alone, as MACE trains
    "openequivariance": "openequivariance",
}


class MACEPotential(nn.Module):
    cuequivariance = False

    def __init__(self, network: Any, head: int = 0) -> None:
        super().__init__()
        self.network, self.head = network, head
        self.cutoff, self.elements = float(network.r_max), network.atomic_numbers.tolist()

    def package_model(self) -> tuple[nn.Module, dict[str, Any]]:
        return self.network, {"kept_heads": [self.head]}

    def topology(self, batch: Batch) -> Topology:
        one_hot = nn.functional.one_hot(element_indices(batch, self.elements), len(self.elements))
        return {"one_hot": one_hot.to(batch.positions.dtype)}

    def forward(self, batch: Batch) -> Tensor:
        # The harmonics stay TorchScript, whose optimiser cannot take symbolic sizes.
        with optimized_execution(False) if values_are_hidden() else nullcontext():
            return self.network(self._data(batch), compute_force=False)["energy"]

    def _data(self, batch: Batch) -> dict[str, Tensor]:
        """Upstream's sender is our receiver, which leaves vectors and shifts with our sign."""
        cells = batch.cell[batch.structure[batch.edges[0]]]
        return {
            "positions": batch.positions.clone(),  # upstream switches its requires_grad on
            "node_attrs": batch.topology(self)["one_hot"],
            "edge_index": batch.edges,
            "unit_shifts": batch.shifts,
            "shifts": (batch.shifts[:, :, None] * cells).sum(1),
            "cell": batch.cell.flatten(0, 1),
            "batch": batch.structure,
            "head": batch.structure.new_full(batch.cell.shape[:1], self.head),
            "ptr": batch.structure.new_zeros(batch.cell.shape[0] + 1),  # only its length is read
        }

    def makers_compile(self, stress: bool) -> Callable[[Batch], Outputs]:
        """As upstream's ASE calculator does it: Dynamo traces the model's own `autograd.grad`."""
        recipe.configure_autograd_for_compile(allow_autograd=True)
        with recipe.disable_e3nn_codegen():
            simplified = recipe.simplify(self._for_recipe())
        network = torch.compile(simplified, mode="default", fullgraph=not self.cuequivariance)
        names = ["energy", "forces", *(["stress"] if stress else [])]

        def call(batch: Batch) -> Outputs:
            differentiable = torch.is_grad_enabled()
            with torch.enable_grad(), nullcontext() if differentiable else _frozen(self):
                data = self._data(batch)
                data["positions"].requires_grad_()
                out = network(data, training=True, compute_stress=stress)
            return {name: out[name] if differentiable else out[name].detach() for name in names}

        return call

    def _for_recipe(self) -> nn.Module:
        """Built anew around the same parameters, since a saved model holds TorchScript."""
        from mace.tools.scripts_utils import extract_model

        rebuilt: nn.Module = extract_model(self.network, self.network.r_max.device)
        for name, parameter in self.network.named_parameters():
            owner, _, field = name.rpartition(".")
            setattr(rebuilt.get_submodule(owner), field, parameter)
        return rebuilt


class UpstreamMACE(MACEPotential):
    def __init__(
        self,
        elements: Sequence[int],
        cutoff: float = 5.0,
        channels: int = 128,
        hidden_l: int = 1,
        max_l: int = 3,
        correlation: int = 3,
        layers: int = 2,
        radial_functions: int = 8,
        radial_hidden: Sequence[int] = (64, 64, 64),
        cuequivariance: bool = False,
        convolution: str | None = None,
        first_residual: bool = True,
        foundation: bool = False,
    ) -> None:
        """`convolution` names the package whose CUDA kernel gathers, multiplies and sums.

        A `foundation` model has the 89 elements and the distance transform of MACE-MP-0b.
        """
        elements = [*range(1, 84), *range(89, 95)] if foundation else elements
        if cuequivariance and not CUET_AVAILABLE:
            raise Unavailable("cuEquivariance is not installed here: run `make peers`")
        if convolution not in (None, *_CUDA_PACKAGES):
            raise InputError(f"convolution must be one of {[*_CUDA_PACKAGES]}, not {convolution!r}")
        # Without its kernels, upstream would fall back to plain PyTorch and say nothing.
        if convolution and not (
            torch.cuda.is_available()
            and find_spec(_CUDA_PACKAGES[convolution])
            and find_spec(_CUDA_PACKAGES["cuequivariance"])
        ):
            raise Unavailable(f"{convolution} needs a CUDA device and `make peers ARGS=mace_cuda`")
        backend = CuEquivarianceConfig(
            enabled=cuequivariance, layout="ir_mul", group="O3_e3nn", optimize_all=True
        )
        backend.conv_fusion = convolution == "cuequivariance"
        on_oeq = convolution == "openequivariance"
        if on_oeq:
            backend.optimize_all = False
            backend.optimize_linear = backend.optimize_symmetric = backend.optimize_fctp = True
        # Without TorchScript, e3nn's generated code can be traced; it is no slower in eager mode.
        with recipe.disable_e3nn_codegen():
            network = modules.ScaleShiftMACE(
                r_max=cutoff,
                num_bessel=radial_functions,
                num_polynomial_cutoff=5,
                max_ell=max_l,
                interaction_cls=modules.RealAgnosticResidualInteractionBlock,
                interaction_cls_first=modules.RealAgnosticResidualInteractionBlock
                if first_residual
                else modules.RealAgnosticInteractionBlock,
                distance_transform="Agnesi" if foundation else "None",
                num_interactions=layers,
                num_elements=len(elements),
                atomic_numbers=list(elements),
                hidden_irreps=o3.Irreps([(channels, (n, (-1) ** n)) for n in range(hidden_l + 1)]),
                MLP_irreps=o3.Irreps("16x0e"),
                gate=nn.functional.silu,
                correlation=correlation,
                radial_MLP=list(radial_hidden),
                use_reduced_cg=cuequivariance,
                # No reference energies: they would drown the learned part in the energy check.
                atomic_energies=np.zeros(len(elements)),
                atomic_inter_scale=1.0,
                atomic_inter_shift=0.0,
                # Far below the true count, so that the higher body orders matter to the gate.
                avg_num_neighbors=2.0,
                cueq_config=backend if cuequivariance else None,
                oeq_config=OEQConfig(enabled=True, optimize_all=True) if on_oeq else None,
            )
        super().__init__(network)
        self.cutoff, self.cuequivariance = cutoff, cuequivariance

    def _for_recipe(self) -> nn.Module:
        return with_same_parameters(self.network)


@contextmanager
def _frozen(model: nn.Module) -> Iterator[None]:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    for parameter in trained:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in trained:
            parameter.requires_grad_(True)
