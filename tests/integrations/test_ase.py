import copy
import pickle
from contextlib import suppress

import numpy as np
import pytest
import torch
from ase.build import molecule
from ase.calculators.calculator import PropertyNotImplementedError
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from model_outputs import evaluate, relative_error
from tiny_models import tiny_model
from tiny_structures import crystal
from torch import nn

from forcebench import Calculator
from forcebench.core import skin
from forcebench.errors import InputError, Unsupported


def test_forces_and_stress_equal_ases_own_differences():
    atoms = crystal()
    atoms.calc = Calculator(tiny_model("schnet"), "eager")
    np.testing.assert_allclose(
        atoms.get_forces(), calculate_numerical_forces(atoms, 1e-5), atol=1e-7
    )
    np.testing.assert_allclose(
        atoms.get_stress(), calculate_numerical_stress(atoms, 1e-6), atol=1e-7
    )


@pytest.mark.parametrize("strained", [False, True])
def test_a_skin_spares_searches_and_changes_nothing(monkeypatch, strained):
    model, atoms, searches = tiny_model("schnet"), crystal(), []
    search = skin.lists_on
    monkeypatch.setattr(skin, "lists_on", lambda *a: searches.append(a[1]) or search(*a))
    atoms.calc = Calculator(model, "eager")
    for seed in range(12):
        atoms.rattle(0.05, seed=seed)
        strain = np.random.default_rng(seed).uniform(-0.012, 0.004, (3, 3)) * strained
        atoms.set_cell(atoms.cell + atoms.cell @ strain, scale_atoms=True)
        assert_follows(atoms, model)
    assert 1 < len(searches) < 7


@pytest.fixture
def layered():
    model, atoms = tiny_model("mace", max_l=1, channels=19, correlation=2).float(), crystal() * 2
    atoms.rattle(0.05, seed=0)
    atoms.calc = Calculator(model)
    return model, atoms


def test_auto_runs_layers_whose_atoms_sum_to_the_whole(layered, capsys):
    model, atoms = layered
    atoms.positions += np.random.default_rng(0).integers(-999, 999, (32, 3)) @ atoms.cell
    expected = evaluate(copy.deepcopy(model).double(), atoms)
    assert_follows(atoms, model, 5e-5)
    assert "layer by layer" in capsys.readouterr().err
    assert relative_error(atoms.get_potential_energy(), expected["energy"][0]) < 5e-5
    assert relative_error(atoms.get_stress(voigt=False), expected["stress"][0]) < 5e-5
    assert relative_error(atoms.get_stresses().sum(0), atoms.get_stress()) < 1e-6
    energies, stresses = atoms.get_potential_energies(), atoms.get_stresses()
    assert energies.sum() == pytest.approx(atoms.get_potential_energy())
    backwards = atoms[::-1]
    backwards.calc = pickle.loads(pickle.dumps(atoms.calc))
    assert relative_error(backwards.get_potential_energies(), energies[::-1].copy()) < 5e-5
    assert relative_error(backwards.get_stresses(), stresses[::-1].copy()) < 5e-5


def test_a_light_model_runs_by_layers_only_for_many_atoms_or_for_each_ones_energy(capsys):
    model, atoms = tiny_model("schnet"), crystal()
    atoms.calc = Calculator(model)
    energy = atoms.get_potential_energy()
    assert "layer by layer" not in capsys.readouterr().err
    assert atoms.get_potential_energies().sum() == pytest.approx(energy, rel=1e-9)
    assert "layer by layer" in capsys.readouterr().err
    model.atoms_for_layers, atoms.calc = len(atoms), Calculator(model)
    assert_follows(atoms, model, 1e-9)
    assert "layer by layer" in capsys.readouterr().err


def test_frozen_layers_follow_the_model(layered):
    model, atoms = layered
    before = atoms.get_forces()
    model.layers[0].radial.weights[0].data.numpy()[:] *= 1.5
    assert relative_error(atoms.get_forces(), before) > 1e-3
    assert_follows(atoms, model, 5e-5)
    atoms.numbers[:3] = 1
    assert_follows(atoms, model, 5e-5)
    model.register_forward_hook(lambda *call: 2 * call[2])
    assert atoms.calc._fastest() == atoms.calc._by_strategy
    assert atoms.calc.check_state(atoms) == ["model"]


def test_a_property_that_is_absent_says_what_it_needs():
    atoms = molecule("H2O")
    atoms.calc = Calculator(tiny_model("schnet"), "eager")
    with pytest.raises(PropertyNotImplementedError, match="`stress` needs a periodic"):
        atoms.get_stress()
    with pytest.raises(PropertyNotImplementedError, match=r"`energies` needs .* under `auto`"):
        atoms.get_potential_energies()
    assert atoms.get_forces().shape == (3, 3)


def fresh(model, atoms):
    return evaluate(copy.deepcopy(model).double().eval(), atoms)["forces"]


def assert_follows(atoms, model, limit=1e-12):
    assert relative_error(atoms.get_forces(), fresh(model, atoms)) < limit


CHANGES = {
    "in place": lambda model: model.charges.detach().mul_(1.5),
    "through numpy": lambda model: np.put(model.charges.data.numpy(), 0, 0.9),
    "swapped": lambda model: model.charges.data.copy_(model.charges.data.flip(0)),
    "assigned": lambda model: setattr(model, "charges", nn.Parameter(2 * model.charges.data)),
    "a sparse buffer": lambda model: model.scale.values().mul_(2),
    "an attribute": lambda model: setattr(model, "smearing", 1.2),
    "its topology": lambda model: setattr(model, "mesh_spacing", 0.9),
}


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_it_follows_the_model_where_no_atom_has_moved(change, training):
    model, atoms = tiny_model("pme").train(training), crystal()
    model.scale = nn.Buffer(torch.ones(1, dtype=torch.float64).to_sparse())
    model.register_forward_hook(lambda module, _, energy: energy * module.scale.to_dense())
    atoms.calc = Calculator(model, "eager")
    before = atoms.get_forces()
    assert not atoms.calc.calculation_required(atoms, ["forces"])
    CHANGES[change](model)
    assert relative_error(atoms.calc.get_forces(), before) > 1e-6
    assert_follows(atoms, model)


def test_weights_that_are_put_back_are_noticed():
    model, atoms = tiny_model("pme"), crystal()
    atoms.calc = Calculator(model, "eager")
    atoms.get_forces()
    model.charges.data.mul_(2)
    atoms.rattle(0.01)
    atoms.get_forces()
    model.charges.data.div_(2)
    assert_follows(atoms, model)


class Noisy(nn.Module):
    cutoff = 3.0

    def __init__(self, middle):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(1, 4), middle, nn.Tanh(), nn.Linear(4, 1)).double()
        self.last = lambda x: nn.functional.dropout(x, 0.5, self.training)

    def forward(self, batch):
        distances = batch.vectors().norm(dim=1, keepdim=True)
        return (self.last(self.net(distances)) * (3 - distances).clamp(min=0) ** 3).sum()[None]


class Merging(nn.Linear):
    def train(self, mode=True):
        if mode != self.training:
            self.weight.data += -1 if mode else 1
        return super().train(mode)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "middle",
    [lambda: nn.BatchNorm1d(4), lambda: torch.jit.script(nn.Dropout()), lambda: Merging(4, 4)],
)
def test_it_evaluates_in_eval_mode_and_leaves_the_model_alone(middle):
    model, atoms, modes = Noisy(middle()), crystal(), []
    owned = list(model.modules())
    model.net.register_forward_hook(lambda *_: modes.extend(x.training for x in owned))
    atoms.calc = Calculator(model, "eager")
    for _ in range(2):
        model.net[0].weight.data.mul_(1.1)
        before, modes[:] = copy.deepcopy(model.state_dict()), []
        found = atoms.get_forces()
        assert modes and all(modes)
        torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
        assert relative_error(found, evaluate(model.eval(), atoms)["forces"]) < 1e-12
        model.train()


def test_new_weights_need_no_new_view_and_a_copy_has_its_own():
    model, atoms = tiny_model("schnet"), crystal()
    atoms.calc = Calculator(model, "eager")
    atoms.get_forces()
    fast, copied = atoms.calc._fast(), pickle.loads(pickle.dumps(atoms.calc))
    before = fresh(model, atoms)
    next(model.parameters()).data.mul_(2)
    assert_follows(atoms, model)
    assert atoms.calc._fast() is fast
    assert relative_error(copied.get_forces(atoms), before) < 1e-12


def test_it_follows_the_charge_and_spin():
    atoms = molecule("H2O")
    atoms.calc = Calculator(tiny_model("dpa3_sequential"), "eager", skin=0.5)
    for charge, spin in ((1, 2), (1, 4), (0, 1)):
        atoms.info.update(charge=charge, spin=spin)
        assert_follows(atoms, tiny_model("dpa3_sequential"))
        alone = tiny_model("dpa3_sequential", charge_spin=(charge, spin))
        assert relative_error(atoms.get_forces(), fresh(alone, molecule("H2O"))) < 1e-12


@pytest.mark.parametrize("periodic", [True, False])
def test_float32_keeps_its_digits_far_from_the_origin(periodic):
    model, atoms = tiny_model("schnet").float(), crystal() if periodic else molecule("CH3OH")
    cells = np.random.default_rng(0).integers(-1000, 1000, (len(atoms), 3))
    atoms.positions += cells @ atoms.cell if periodic else [4000.3, -900, 0]
    atoms.calc = Calculator(model, "eager", skin=0.5)
    for seed in range(3):
        atoms.rattle(0.02, seed=seed)
        assert_follows(atoms, model, 2e-5)


def test_a_kept_list_does_not_follow_float32_atoms_far_out_of_the_cell():
    model, atoms = tiny_model("schnet").float(), crystal()
    atoms.calc = Calculator(model, "eager", skin=0.5)
    atoms.get_forces()
    atoms.translate([4000.3, -9000, 700])
    assert_follows(atoms, model, 2e-5)


def test_a_model_that_feels_the_origin_is_not_moved():
    class Trapped(nn.Module):
        cutoff = 3.0

        def forward(self, batch):
            return batch.positions.square().sum()[None] / 2

    atoms = molecule("H2O")
    atoms.positions += 500
    assert relative_error(Calculator(Trapped(), "eager").get_forces(atoms), -atoms.positions) < 1e-6


@pytest.mark.parametrize("strategy", ["eager", "tabulated"])
@pytest.mark.parametrize("fault", ["element", "nan", "overlap", "cell"])
def test_a_bad_structure_spoils_no_later_call(fault, strategy):
    model, good, bad = tiny_model("schnet", layers=1).float(), crystal(), crystal()
    if fault == "element":
        bad.numbers[0] = 79
    elif fault == "cell":
        bad.cell[0] = bad.cell[1]
    else:
        bad.positions[0] = bad.positions[1] + (np.nan if fault == "nan" else 1e-6)
    good.calc = bad.calc = Calculator(model, strategy, skin=0.5)
    for _ in range(2):
        with suppress(InputError, Unsupported):
            bad.get_forces()
        assert_follows(good, model, 5e-5)


def test_a_stress_that_was_refused_is_not_asked_for_again():
    class OwnForces(nn.Module):
        cutoff = 3.0

        def forward(self, batch):
            return {"energy": batch.positions.sum()[None], "forces": -torch.ones(4, 3)}

    atoms = crystal()
    atoms.calc = Calculator(OwnForces(), "eager")
    with pytest.raises(Unsupported, match="no stress"):
        atoms.get_stress()
    assert (atoms.get_forces() == -1).all()


def test_a_model_that_weighs_every_listed_pair_sees_none_in_the_skin():
    class Unclamped(nn.Module):
        cutoff = 3.0

        def __init__(self):
            super().__init__()
            self.scale = nn.Parameter(torch.ones(1, dtype=torch.float64))

        def forward(self, batch):
            return self.scale * (3 - batch.vectors().norm(dim=1)).square().sum()

    calculator = Calculator(model := Unclamped(), "eager", skin=1.0)
    for atoms in (molecule("H2"), crystal(), crystal() * (2, 1, 1)):
        atoms.calc = calculator
        assert_follows(atoms, model)
