"""TorchMD-Net's TensorNet and graph network."""

from functools import partial

import torch
from ase.build import molecule
from integrations.torchmd import cases
from sequences import Call
from torchmdnet.models.model import create_model

from forcebench.integrations.torchmd.plain_path import plain_path

BY_MODULE, CHANGES, CONVERTS = False, {}, False  # its precision is a setting
PRIOR = {"prior_model": ["Atomref"], "prior_args": [{"max_z": 10, "trainable": True}]}


def _built(dtype, **changes):
    settings = cases.SMALL | {"precision": 8 * dtype.itemsize} | changes
    with plain_path():
        return create_model(settings, mean=torch.tensor(-0.7), std=torch.tensor(1.9))


architectures = {
    "TensorNet": partial(_built, **PRIOR),
    "TensorNet, SO(3)": partial(_built, trainable_rbf=True, equivariance_invariance_group="SO(3)"),
    "graph network": partial(_built, model="graph-network", trainable_rbf=True),
    "energies alone": partial(_built, derivative=False),
}


def draw_call(rng, usual):
    unusual = ["box", "unwrapped", "charged", "crowded", "gradient in the box", "shuffled"]
    kind = "usual" if usual else rng.choice(["usual"] * 3 + unusual)
    names = ["CH3CH2OH", *rng.sample(["H2O", "H", "C6H6"], rng.randint(0, 2))]
    seed = rng.getrandbits(16)

    def run(model, dtype):
        generator, frames = torch.Generator().manual_seed(seed), list(map(molecule, names))
        atoms = sum(frames[1:], frames[0])
        structure = torch.tensor([place for place, x in enumerate(frames) for _ in x])
        numbers, positions = torch.tensor(atoms.numbers), torch.tensor(atoms.positions).to(dtype)
        positions += 0.05 * torch.randn(positions.shape, generator=generator)
        options = {"q": torch.ones(len(frames))} if kind == "charged" else {}
        if kind in ("box", "unwrapped", "gradient in the box"):
            options["box"] = 6.1 * torch.eye(3).repeat(len(frames), 1, 1)
            options["box"].requires_grad_(kind == "gradient in the box")
        if kind == "unwrapped":
            positions += 6.1 * torch.randint(-3, 4, positions.shape, generator=generator)
        elif kind == "crowded":  # more neighbours than its list holds
            numbers, structure = numbers[:9].repeat(5), torch.zeros(45, dtype=torch.long)
            positions = 2 * torch.rand(45, 3, generator=generator)
        elif kind == "shuffled":
            order = torch.randperm(len(numbers), generator=generator)
            numbers, positions, structure = numbers[order], positions[order], structure[order]
        with plain_path():  # its Warp kernels are not right to float64's limit
            energy, forces = model(numbers, positions.requires_grad_(), structure, **options)
        variables = {"positions": positions, "box": options.get("box")}
        return {"energy": energy, "forces": forces}, variables

    return Call(f"{names}, {kind}", run, kind in ("usual", "box", "unwrapped"))
