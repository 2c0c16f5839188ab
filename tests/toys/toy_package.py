"""A package with one model, and its adapter: a SchNet under torchmd-net's names for the weights."""

import copy
from pathlib import Path

import torch
from torch import nn

from forcebench.accelerating.engine import tensors_of
from forcebench.core.batch import Batch
from forcebench.integrations import Package
from forcebench.integrations.common.adapter import Adapter, Request, refuse
from forcebench.integrations.common.plain import PlainCheckpoint
from forcebench.integrations.torchmd import weights as torchmd
from forcebench.integrations.torchmd.architecture import check

FIXTURE = Path(__file__).parents[1] / "checkpoints/fixtures/schnet_small.npz"
SAVED, ELEMENTS = PlainCheckpoint.load(FIXTURE), [1, 6, 8]
PACKAGE = Package(
    "torch", torch.__version__, "", __name__, ("Toy",), adapter=f"{__name__}:ToyAdapter"
)
with torch.random.fork_rng(devices=[]):
    _SCHNET = torchmd.build(SAVED, ELEMENTS)


def _batch(numbers, positions):
    apart = torch.cdist(positions, positions).detach().fill_diagonal_(torch.inf)
    edges = (apart < _SCHNET.cutoff).nonzero().T
    cell, pbc = positions.new_zeros(1, 3, 3), torch.zeros(1, 3, dtype=torch.bool)
    shifts = positions.new_zeros(edges.shape[1], 3)
    return Batch(numbers, torch.zeros_like(numbers), positions, cell, pbc, edges, shifts)


class Toy(nn.Module):
    """`fault` changes the energy, as a release that we have not seen might."""

    fault = None

    def __init__(self):
        super().__init__()
        self.activation = "silu"
        for name, array in SAVED.arrays.items():
            *path, last = name.split(".")
            owner = self
            for step in path:
                if not hasattr(owner, step):
                    owner.add_module(step, nn.Module())
                owner = getattr(owner, step)
            wrap = nn.Parameter if name in SAVED.gradients else nn.Buffer
            setattr(owner, last, wrap(torch.tensor(array)))

    def forward(self, numbers, positions, doubled=False):
        positions = positions.detach().requires_grad_()
        state = torchmd.state(SAVED.settings, tensors_of(self), ELEMENTS)
        network = copy.deepcopy(_SCHNET).to(positions.dtype)
        energy = torch.func.functional_call(network, state, (_batch(numbers, positions),))
        energy = self.fault(energy) if self.fault else energy * (1 + doubled)
        (gradient,) = torch.autograd.grad(energy, positions, create_graph=self.training)
        return {"energy": energy, "forces": -gradient}


class ToyAdapter(Adapter):
    def require_known(self, model):
        """The toy is in no list, so its faults are left for the check to find."""

    def architecture(self, model):
        settings = SAVED.settings | {"activation": model.activation}
        check("schnet", settings)
        return settings | {"family": "schnet", "elements": ELEMENTS}

    def read(self, model, call):
        refuse(doubled=call["doubled"])
        return Request(
            _batch(call["numbers"], call["positions"]), dict, True, False, model.training
        )

    def probes(self, model, call):
        return [call]
