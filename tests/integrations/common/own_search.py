"""Print how far each adapter is from its package with the package's own neighbour search.

`python own_search.py PEER`, in that peer's environment.
"""

import json
import sys

import numpy as np
import torch

from forcebench import Batch, prepare
from forcebench.core.frames import Frame

CUTOFF, ELEMENTS = 3.0, [1, 8]
CELL = np.array([[6.2, 0, 0], [0.5, 6.4, 0], [-0.3, 0.4, 6.6]])
SITES = (np.indices((3, 3, 3)).reshape(3, -1).T + np.random.default_rng(0).random((27, 3)) / 2) / 3
FRAME = Frame(np.array([8, 1, 1] * 9), SITES @ CELL, CELL, np.ones(3, dtype=bool))


def error(adapter, energy_of):
    """`energy_of` takes the positions. It runs second, so it may rewire the adapter's network."""
    with torch.no_grad():
        ours = prepare(adapter, "eager")(Batch.from_atoms(FRAME, CUTOFF))
    positions = torch.tensor(FRAME.positions, requires_grad=True)
    energy = energy_of(positions).sum()
    theirs = {"energy": energy, "forces": -torch.autograd.grad(energy, positions)[0]}
    return torch.stack([(ours[n] - x).abs().max() / x.abs().max() for n, x in theirs.items()]).max()


def torchmd():
    from torchmdnet.models.utils import OptimizedDistance

    from forcebench.integrations.torchmd.benchmark import UpstreamSchNet, UpstreamTensorNet

    def compare(adapter):
        def energy_of(positions):
            adapter.network.representation_model.distance = OptimizedDistance(
                0.0, CUTOFF, -64, return_vecs=True, loop=adapter.self_loops
            )
            return adapter.network(torch.tensor(FRAME.numbers), positions, box=torch.tensor(CELL))[
                0
            ]

        return error(adapter, energy_of)

    return {
        "schnet": compare(UpstreamSchNet(ELEMENTS, CUTOFF, 8, 2, 6)),
        "tensornet": compare(UpstreamTensorNet(ELEMENTS, CUTOFF, 8, 2, 6, warp=False)),
    }


def deepmd():
    from deepmd.pt.model.model import get_model

    from forcebench.integrations.deepmd.benchmark import UpstreamDeepPot, UpstreamDPA3

    def compare(adapter, **descriptor):
        settings = adapter.settings | {"descriptor": adapter.settings["descriptor"] | descriptor}
        stock = get_model(settings).train()
        for theirs, ours in zip(
            *([p for p in model.parameters() if p.numel()] for model in (stock, adapter)),
            strict=True,
        ):
            theirs.data.copy_(ours)
        if descriptor:
            stock.get_descriptor().sea.stddev[:] = adapter.network.get_descriptor().sea.stddev
        types, box = torch.tensor(FRAME.numbers == 8).long()[None], torch.tensor(CELL)[None]
        return error(adapter, lambda positions: stock(positions[None], types, box)["energy"])

    dpa3 = UpstreamDPA3(ELEMENTS, CUTOFF, 2.5, 8, 4, 4, 2, 2, [6], edge_slots=30, angle_slots=20)
    return {
        "deepmd": compare(UpstreamDeepPot(ELEMENTS, CUTOFF, 0.5, [4, 8], 2, [6]), sel=[60, 40]),
        "dpa3": compare(dpa3),
    }


def mace():
    from mace.data import get_neighborhood

    from forcebench.integrations.mace.benchmark import MACEPotential, UpstreamMACE

    adapter = UpstreamMACE(ELEMENTS, CUTOFF, channels=4, max_l=2, correlation=2, radial_hidden=[8])
    found = get_neighborhood(FRAME.positions, CUTOFF, (True, True, True), CELL.copy())
    names = ("edge_index", "shifts", "unit_shifts", "cell")
    data = {name: torch.tensor(array) for name, array in zip(names, found, strict=True)}
    data["edge_index"] = data["edge_index"].long()
    data["node_attrs"] = torch.tensor(np.equal.outer(FRAME.numbers, ELEMENTS)).double()
    data |= {"batch": torch.zeros(27, dtype=torch.long), "ptr": torch.tensor([0, 27])}

    def energy_of(positions):
        return adapter.network(data | {"positions": positions}, compute_force=False)["energy"]

    # What a saved model's recipe compiles: a new network, which must follow the weights.
    rebuilt = MACEPotential(MACEPotential(adapter.network)._for_recipe())
    with torch.no_grad():
        for parameter in adapter.parameters():
            parameter.mul_(1.1)
    return {"mace": error(adapter, energy_of), "rebuilt": error(rebuilt, energy_of)}


if __name__ == "__main__":
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    errors = {"torchmd": torchmd, "deepmd": deepmd, "mace": mace}[sys.argv[1]]()
    print(json.dumps({name: value.item() for name, value in errors.items()}))
