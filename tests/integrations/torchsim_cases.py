"""A prepared model in TorchSim, against our ASE calculator."""

import numpy as np
import torch
import torch_sim
from ase.build import bulk
from peer_cases import main
from torch_sim.models.interface import validate_model_outputs

import forcebench
from forcebench.models.schnet import SchNet

SKEWED = [bulk("Si") * (1, 1, 2), bulk("Fe") * (3, 1, 1)]
for seed, atoms in enumerate(SKEWED):
    atoms.set_cell(atoms.cell @ np.array([[1, 0.1, 0], [0, 1, 0.05], [0, 0, 1]]), scale_atoms=True)
    atoms.rattle(0.1, seed)


def build():
    model = SchNet(range(1, 27), cutoff=4.0, channels=4, layers=1, radial_functions=4)
    return model, forcebench.TorchSimModel(forcebench.prepare(model, "custom_op", stress=True))


def check_its_own_contract():
    validate_model_outputs(build()[1], torch.device("cpu"), torch.float64)


def check_its_calculator_is_ours():
    model, simulated = build()
    found = simulated(torch_sim.io.atoms_to_state(SKEWED, simulated.device, simulated.dtype))
    calculator = forcebench.Calculator(model, "eager")
    frames = [atoms.copy() for atoms in SKEWED]
    for atoms in frames:
        atoms.calc = calculator
    expected = {
        "energy": np.array([atoms.get_potential_energy() for atoms in frames]),
        "forces": np.concatenate([atoms.get_forces() for atoms in frames]),
        "stress": np.array([atoms.get_stress(voigt=False) for atoms in frames]),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=0, atol=1e-10 * abs(values).max())


def check_it_follows_the_weights_in_eval_mode():
    model, simulated = build()
    model.register_forward_hook(lambda module, _, energy: energy * (2 if module.training else 1))
    state = torch_sim.io.atoms_to_state(SKEWED, simulated.device, simulated.dtype)
    for _ in range(2):
        next(model.parameters()).data.mul_(1.5)
        found = simulated(state)["forces"]
        assert model.training
        batch = forcebench.Batch.from_atoms(SKEWED, model.cutoff, simulated.dtype)
        torch.testing.assert_close(
            found, forcebench.prepare(model.eval(), "eager")(batch)["forces"]
        )
        model.train()


def check_dynamics_move_the_atoms():
    _, simulated = build()
    start = torch_sim.io.atoms_to_state(SKEWED, simulated.device, simulated.dtype)
    nve = getattr(torch_sim, "Integrator", torch_sim).nve
    end = torch_sim.integrate(
        start.clone(), simulated, integrator=nve, n_steps=3, temperature=300, timestep=0.001
    )
    assert not torch.equal(end.positions, start.positions)
    torch.testing.assert_close(end.forces, simulated(end)["forces"])


if __name__ == "__main__":
    main(globals())
