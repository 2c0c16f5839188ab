"""A potential of no known package, on e3nn's modules. A test can vary each of its methods."""

import torch
from torch import nn

from forcebench.models.mace.couplings import o3
from forcebench.verify.precision import default_dtype

o3 = o3()
from e3nn.nn import FullyConnectedNet, Gate  # noqa: E402


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        with default_dtype(torch.float64):
            self.harmonics = o3.SphericalHarmonics([0, 1], True, "integral")
            self.embed = o3.Linear("3x0e", "3x0e", biases=True)
            paths = [(0, 1, 1, "uvu", True), (0, 0, 0, "uvu", True)]
            self.product = o3.TensorProduct(
                "3x0e", "0e+1o", "3x0e+3x1o", paths, shared_weights=False
            )
            self.radial = FullyConnectedNet([2, 5, 6], nn.functional.silu)
            self.gate = Gate("2x0e", [torch.tanh], "2x0e", [torch.sigmoid], "2x1o")
            self.mix = o3.Linear("3x0e+3x1o", self.gate.irreps_in)
            self.own = o3.FullyConnectedTensorProduct("3x0e", "3x0e", self.gate.irreps_in)
            self.readout = o3.FullyConnectedTensorProduct(*[self.gate.irreps_out] * 2, "0e")

    def basis(self, lengths):
        return torch.cat([lengths.sin(), (-lengths).exp()], 1)

    def gather(self, x, senders):
        return x[senders]

    def sum(self, messages, receivers, atoms):
        return messages.new_zeros(atoms, messages.shape[1]).index_add_(0, receivers, messages)

    def energy(self, data):
        senders, receivers = data["edges"]
        vectors = data["positions"][senders] - data["positions"][receivers]
        lengths = vectors.norm(dim=1, keepdim=True)
        kinds = nn.functional.one_hot(data["kinds"], 3).to(vectors)
        x = self.embed(kinds)
        weights = self.radial(self.basis(lengths))
        messages = self.product(self.gather(x, senders), self.harmonics(vectors), weights)
        sums = self.sum(messages, receivers, len(x)) / 3
        data["features"] = self.gate(self.mix(sums) + self.own(x, kinds))
        return self.readout(data["features"], data["features"]).sum()

    def forward(self, data):
        data["positions"].requires_grad_()
        data["energy"] = self.energy(data)
        (slope,) = torch.autograd.grad(data["energy"], data["positions"], create_graph=True)
        data["forces"] = -slope
        return data


def cluster(atoms=6, dtype=torch.float64):
    generator = torch.Generator().manual_seed(atoms)
    return {
        "positions": 1.5 * torch.randn(atoms, 3, generator=generator, dtype=dtype),
        "kinds": torch.arange(atoms) % 2 * 2,
        "edges": (1 - torch.eye(atoms)).nonzero().T,
    }
