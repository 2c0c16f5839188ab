"""A user's own e3nn model, whose call says what its code does with each tensor on the way."""

import warnings

import torch
from e3nn_network import FullyConnectedNet, Gate, o3
from torch import nn
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, how):
        if how == "in place":
            ctx.mark_dirty(x)
            return x.mul_(2)
        if how == "numpy":
            return torch.from_numpy(2 * x.numpy(force=True))
        return x if how == "gradient alone" else 2 * x.contiguous()

    @staticmethod
    def backward(ctx, cotangent):
        return 2 * cotangent, None


with warnings.catch_warnings(action="ignore"):

    @torch.jit.script
    def scripted(x, write: bool):
        if write:
            x[:, :1].mul_(2)
            return x
        return x.reshape(-1).sin().view_as(x)


def _through_a_view(x):
    x[:, :1].mul_(2)
    return Doubled.apply(x, "plain")


def _without_grad(x):
    with torch.no_grad():
        scaled = x * 0.5
    return x + scaled


def _hooked(x):
    if x.requires_grad:
        x.register_hook(lambda gradient: None if gradient is None else 2 * gradient)
    return x


def _in_forward_mode(x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(forward_ad.make_dual(x, x.detach() + 1).sin()).tangent


# What happens to a tensor before the next step reads it.
BEFORE = {
    "scaled": lambda x: 0.5 * x / torch.linspace(1, 2, len(x), dtype=x.dtype)[:, None],
    "sliced": lambda x: x[: len(x)],
    "read": lambda x: x.tanh(),
    "detached": lambda x: x.detach(),
    "a new leaf": lambda x: x.detach().requires_grad_(),
    "dropped out": lambda x: nn.functional.dropout(x, 0.02),
    "changed in place": lambda x: x.mul_(2),
    "changed through a view": _through_a_view,
    "partly without grad": _without_grad,
    "hooked": _hooked,
    "in a function": lambda x: Doubled.apply(x, "plain"),
    "changed by a function": lambda x: Doubled.apply(x, "in place"),
    "in numpy": lambda x: Doubled.apply(x, "numpy"),
    "returned by a function": lambda x: Doubled.apply(x, "gradient alone"),
    "in a script": lambda x: scripted(x, False),
    "changed by a script": lambda x: scripted(x, True),
    "in forward mode": _in_forward_mode,
    "under vmap": torch.vmap(torch.sin),
    "checkpointed": lambda x: checkpoint(lambda y: (0.5 * y).sin(), x, use_reentrant=False),
}
# And after it. "returned" and "in the energy" are done by `Habits`.
AFTER = {
    "returned": lambda x: None,
    "in the energy": lambda x: None,
    "hooked later": _hooked,
    "overwritten": lambda x: x.zero_(),
}
SITES = ("attributes", "basis", "harmonics", "mixed", "gathered", "weights", "messages", "zeros")
SITES += ("sums", "own", "gated", "features")
REGIONS = {
    "plain": lambda f, *x: f(*x),
    "checkpoint": lambda f, *x: checkpoint(f, *x, use_reentrant=False),
    "reentrant checkpoint": lambda f, *x: checkpoint(f, *x, use_reentrant=True),
    "no_grad": lambda f, *x: torch.no_grad()(f)(*x),
}
GATHERS = {
    "brackets": lambda x, senders: x[senders],
    "index_select": lambda x, senders: x.index_select(0, senders),
}
SUMS = {
    "index_add": lambda zeros, to, m: zeros.index_add(0, to, m),
    "scatter_add_": lambda zeros, to, m: zeros.scatter_add_(0, to[:, None].expand_as(m), m),
}


class Habits:
    def __init__(self, sites):
        self.sites, self.waiting, self.returned, self.energy = sites, {}, {}, 0

    def __call__(self, site, x):
        if (habit := self.sites.get(site)) in AFTER:
            self.waiting[site] = x
        return BEFORE[habit](x) if habit in BEFORE else x

    def done_with(self, *sites):
        for site in sites:
            if (x := self.waiting.pop(site, None)) is not None:
                AFTER[habit := self.sites[site]](x)
                if habit == "returned":
                    self.returned.setdefault(site, x)
                elif habit == "in the energy":
                    self.energy = self.energy + x.sin().sum()


class Layer(nn.Module):
    def __init__(self, irreps, radial):
        super().__init__()
        paths = [(0, 1, 1, "uvu", True), (0, 0, 0, "uvu", True)]
        self.before = o3.Linear(irreps, "3x0e", biases=True)
        self.product = o3.TensorProduct("3x0e", "0e+1o", "3x0e+3x1o", paths, shared_weights=False)
        self.radial = FullyConnectedNet([2, 5, 6], nn.functional.silu)
        if radial == "torch":
            self.radial = nn.Sequential(nn.Linear(2, 5), nn.SiLU(), nn.Linear(5, 6))
        self.gate = Gate("2x0e", [torch.tanh], "2x0e", [torch.sigmoid], "2x1o")
        self.after = o3.Linear("3x0e+3x1o", self.gate.irreps_in)
        self.own = o3.FullyConnectedTensorProduct(irreps, "4x0e", self.gate.irreps_in)

    def forward(self, x, attributes, harmonics, basis, edges, habits, gather, total):
        senders, receivers = edges
        gathered = habits("gathered", GATHERS[gather](habits("mixed", self.before(x)), senders))
        habits.done_with("mixed")
        messages = self.product(gathered, harmonics, habits("weights", self.radial(basis)))
        messages = habits("messages", messages)
        habits.done_with("gathered", "weights")
        zeros = habits("zeros", messages.new_zeros(len(x), messages.shape[1]))
        sums = habits("sums", SUMS[total](zeros, receivers, messages))
        gated = habits("gated", self.after(sums / 3) + habits("own", self.own(x, attributes)))
        features = habits("features", self.gate(gated))
        habits.done_with("messages", "zeros", "sums", "own", "gated")
        return features


class Potential(nn.Module):
    def __init__(self, radial="e3nn", embedded=True):
        super().__init__()
        self.embedding = nn.Embedding(4, 4) if embedded else None
        self.harmonics = o3.SphericalHarmonics([0, 1], True, "component")
        self.layers = nn.ModuleList([Layer("4x0e", radial), Layer("2x0e+2x1o", radial)])
        self.readout = o3.Linear("2x0e+2x1o", "0e")

    def forward(self, positions, kinds, edges, sites=None, forces=True, **options):
        habits = Habits(sites or {})
        energy = self.energy(positions, kinds, edges, habits, **options)
        habits.done_with(*SITES)
        outputs = {"energy": energy + habits.energy, **habits.returned}
        if forces:
            (slope,) = torch.autograd.grad(outputs["energy"], positions, create_graph=self.training)
            outputs["forces"] = -slope
        return outputs

    def energy(
        self, positions, kinds, edges, habits, region="plain", gather="brackets", total="index_add"
    ):
        vectors = positions[edges[0]] - positions[edges[1]]
        lengths = vectors.norm(dim=1, keepdim=True)
        basis = habits("basis", torch.cat([lengths.sin(), (-lengths).exp()], 1))
        harmonics = habits("harmonics", self.harmonics(vectors))
        one_hot = nn.functional.one_hot(kinds, 4).to(vectors)
        x = attributes = habits("attributes", self.embedding(kinds) if self.embedding else one_hot)
        for layer, run in zip(self.layers, (REGIONS[region], REGIONS["plain"]), strict=True):
            x = run(layer, x, attributes, harmonics, basis, edges, habits, gather, total)
        return self.readout(x).sum()


def cluster(atoms, dtype):
    positions = 1.5 * torch.randn(atoms, 3, generator=torch.Generator().manual_seed(atoms))
    edges = (1 - torch.eye(atoms)).nonzero().T
    return positions.to(dtype).requires_grad_(), torch.arange(atoms) % 3, edges
