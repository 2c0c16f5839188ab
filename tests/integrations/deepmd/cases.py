"""deepmd-kit's own models, accelerated."""

import io
import json
import subprocess
import sys
from copy import deepcopy

import torch
from ase import Atoms
from ase.build import molecule
from deepmd.calculator import DP
from deepmd.pt.model.model import get_model
from deepmd.pt.train.wrapper import ModelWrapper
from peer_cases import assert_equal, everything, main, saying

import forcebench
from forcebench.integrations.common.tally import TALLIES
from forcebench.systems.water import water

FRAMES = water(24, 2).frames
COORD = torch.stack([torch.tensor(frame.positions) for frame in FRAMES])
TYPES = torch.stack([torch.tensor(frame.numbers == 1).long() for frame in FRAMES])
BOX = torch.stack([torch.tensor(frame.cell).flatten() for frame in FRAMES])


def settings_with(precision="float64", **changes):
    descriptor = {"type": "se_e2_a", "rcut": 4.0, "rcut_smth": 0.5, "sel": [20, 40, 2]}
    descriptor |= {"neuron": [4, 8], "axis_neuron": 2, "precision": precision} | changes
    fitting = {"neuron": [6, 6], "precision": precision}
    return {"type_map": ["O", "H", "absent"], "descriptor": descriptor, "fitting_net": fitting}


def dpa3_with(precision="float64", descriptor=None, fitting=None, **changes):
    flow = {"n_dim": 6, "e_dim": 4, "a_dim": 4, "nlayers": 3, "axis_neuron": 2}
    flow |= {"e_rcut": 4.0, "e_rcut_smth": 3.0, "e_sel": 50}
    flow |= {"a_rcut": 2.6, "a_rcut_smth": 2.2, "a_sel": 16} | changes
    settings = settings_with(precision)
    settings["fitting_net"] |= fitting or {}
    own = {"type": "dpa3", "repflow": flow, "precision": precision} | (descriptor or {})
    return settings | {"descriptor": own}


def build(settings):
    model = get_model(deepcopy(settings))
    sample = {
        "coord": COORD,
        "atype": TYPES,
        "box": BOX,
        "natoms": torch.tensor([[24, 24, 8, 16, 0]]),
    }
    model.get_descriptor().compute_input_stats([sample])
    model.atomic_model.out_bias.normal_()
    return model


def compare(model, said, box=BOX, dtype=torch.float64, **call):
    expected = everything(model, model(COORD, TYPES, box, **call))
    with saying(said):
        forcebench.accelerate(model)
        assert_equal(everything(model, model(COORD, TYPES, box, **call)), expected, dtype)
    return model


def check_architectures():
    compare(build(settings_with(type_one_side=True)), "our DeepPot")
    compare(build(settings_with(type_one_side=False, resnet_dt=True)), "our DeepPot")
    compare(build(settings_with("float32")), "our DeepPot", dtype=torch.float32)


def check_dpa3():
    compare(build(dpa3_with(e_sel=14, a_sel=4)), "our DPA3")  # upstream drops edges and angles
    published = {"use_dynamic_sel": True, "smooth_edge_update": True, "use_exp_switch": True}
    published |= {"a_compress_rate": 1, "a_compress_use_split": True, "edge_init_use_dist": True}
    settings = dpa3_with("float32", {"activation_function": "silut:0.6"}, **published)
    compare(build(settings), "our DPA3", dtype=torch.float32)
    compare(build(dpa3_with(update_angle=False)), "update_angle = False, which is not implemented")


def check_dpa3_with_each_frames_own_state():
    descriptor = {"add_chg_spin_ebd": True, "default_chg_spin": [0, 1]}
    settings = dpa3_with("float64", descriptor, {"numb_fparam": 1, "default_fparam": [0.5]})
    given = {
        "fparam": torch.tensor([[0.1], [2.0]]),
        "charge_spin": torch.tensor([[-1.0, 2], [2, 1]]),
    }
    model = compare(build(settings), "our DPA3", **given)
    model.get_descriptor().default_chg_spin = [1, 2]  # which a call with its own does not show
    with saying("our DPA3"):
        model(COORD, TYPES, BOX, **given)
        assert_equal(*(everything(x, x(COORD, TYPES, BOX)) for x in (model, deepcopy(model))))
    compare(build(settings), "our DPA3", box=None)


def check_each_way_to_call():
    compare(build(settings_with()), "replaced", box=None)
    compare(build(settings_with()).eval(), "replaced")


def check_atomic_virials():
    """With the package's gradients too, though it detaches a part of them."""
    for settings in (settings_with(), dpa3_with(nlayers=2)):
        compare(build(settings), "replaced", do_atomic_virial=True)
        model = compare(build(settings).eval(), "replaced", box=None)
        coord = COORD + torch.randint(-2, 3, COORD.shape).double() @ BOX.view(-1, 3, 3)
        with saying():
            found, expected = (
                everything(model, call(coord, TYPES, BOX, do_atomic_virial=True))
                for call in (model, model.forward)
            )
        assert_equal(found, expected)
        torch.testing.assert_close(found["atom_virial"].sum(1), found["virial"])


def check_what_we_lack():
    compare(build(settings_with(sel=[3, 40, 2])), "more neighbours than sel")
    compare(build(settings_with(exclude_types=[[0, 1]])), "exclude_types, which is not implemented")


def check_what_is_switched_on_later():
    """The call after each change has no atom that would show it."""
    for change, reason in (
        (lambda x: x.atomic_model.reinit_atom_exclude([2]), "atom_excl"),
        (lambda x: x.atomic_model.reinit_pair_exclude([(0, 2)]), "pair_excl"),
        (lambda x: x.get_descriptor().sea.reinit_exclude([(0, 2)]), "exclude_types"),
        (lambda x: x.get_fitting_net().reinit_exclude([2]), "exclude_types"),
    ):
        change(model := compare(build(settings_with()), "replaced"))
        with saying(reason):
            model(COORD, TYPES, BOX)


def check_the_energy_is_differentiable_in_eval_mode():
    def derivatives(model):
        coord = COORD.clone().requires_grad_()
        outputs = model(coord, TYPES, BOX)
        loss = outputs["energy"].sum() + outputs["atom_energy"].square().sum()
        (slope,) = torch.autograd.grad(loss, coord, create_graph=True)
        model.zero_grad()
        (loss + slope.square().sum()).backward()
        named = [("coord", coord), *model.named_parameters()]
        return {f"gradients/{name}": x.grad for name, x in named if x.grad is not None}

    for settings in (settings_with(), dpa3_with(nlayers=2, sequential_update=True)):
        expected = derivatives(model := build(settings).eval())
        with saying("replaced"):
            assert_equal(derivatives(forcebench.accelerate(model)), expected)


def check_float32_far_from_the_origin():
    model = compare(build(settings_with("float32")), "replaced", dtype=torch.float32)
    images = torch.randint(-1000, 1000, COORD.shape).double() @ BOX.view(-1, 3, 3)
    for box, moves in ((BOX, images), (None, 1e4)):
        found, expected = (model(COORD + x, TYPES, box) for x in (moves, 0))
        torch.testing.assert_close(found["force"], expected["force"], rtol=1e-5, atol=1e-7)


def check_ties_in_a_perfect_crystal():
    grid = torch.cartesian_prod(*[torch.arange(2.0)] * 3)[None]
    for spacing, changes in (
        (2.3, {"a_sel": 4}),  # of six equal neighbours
        (2.3, {"e_sel": 10, "a_sel": 6}),
        (2.6, {}),  # on the angles' cutoff
        (2.0, {"use_exp_switch": True, "e_rcut_smth": 3.6}),  # on the edges' cutoff
    ):
        model = build(dpa3_with(**changes))
        crystal = spacing * grid, TYPES[:1, :8], 2 * spacing * torch.eye(3).view(1, 9)
        expected = model(*crystal)
        with saying("only rounding decides"):
            torch.testing.assert_close(forcebench.accelerate(model)(*crystal), expected)


def check_scripting():
    model = compare(build(settings_with()), "replaced")
    torch.jit.save(scripted := torch.jit.script(model), saved := io.BytesIO())
    assert b"forcebench" not in saved.getvalue()
    torch.testing.assert_close(scripted(COORD, TYPES, BOX), model(COORD, TYPES, BOX))


def saved(settings):
    model = build(settings)
    torch.save({"model": ModelWrapper(model, model_params=settings).state_dict()}, "small.pt")
    return model


def calculated(calculator):
    frame = FRAMES[0]
    atoms = Atoms(frame.numbers, frame.positions, cell=frame.cell, pbc=True, calculator=calculator)
    calculator.calculate(atoms)
    by_atom = calculator.dp.eval(COORD.numpy(), BOX.numpy(), TYPES[0].numpy(), atomic=True)
    results = calculator.results | {"atom_energy": by_atom[3], "atom_virial": by_atom[4]}
    return {name: torch.tensor(x) for name, x in results.items()}


def check_its_calculator():
    torch.jit.save(torch.jit.script(saved(settings_with())), "small.pth")
    expected = calculated(DP("small.pth"))
    for file, search in (("small.pt", "auto"), ("small.pth", "native")):
        calculator, before = DP(file, nlist_backend=search), TALLIES["EnergyModel"].on_kernels
        with saying("replaced"):
            assert forcebench.accelerate(calculator, strict=True) is calculator
            assert_equal(calculated(calculator), expected)
        assert TALLIES["EnergyModel"].on_kernels == before + 2


def check_its_calculator_keeps_what_we_lack():
    model = saved(settings_with(sel=[3, 40, 2]))
    torch.jit.save(torch.jit.script(model), "crowded.pth")
    model = saved(settings_with())
    model.model_def_script = json.dumps(settings_with(rcut_smth=1.5))  # as if its code differed
    torch.jit.save(torch.jit.script(model), "other.pth")
    for file, search, said in (
        ("crowded.pth", "auto", "more neighbours than sel"),
        ("crowded.pth", "native", "more neighbours than sel"),
        ("other.pth", "auto", "its script differs"),
    ):
        expected = calculated(calculator := DP(file, nlist_backend=search))
        with saying(said):
            assert_equal(calculated(forcebench.accelerate(calculator)), expected)


def check_load_with_room_for_few_neighbours():
    """As for methane, and for an element that the training data lack."""
    saved(settings_with(sel=[1, 4, 0]) | {"type_map": ["C", "H", "O"]})
    methane = molecule("CH4")
    found = forcebench.Calculator(forcebench.load("small.pt"), "eager").get_forces(methane)
    torch.testing.assert_close(found, DP("small.pt").get_forces(methane), rtol=1e-9, atol=1e-12)


def check_its_calculator_under_launch():
    saved(settings_with())
    script = (
        "from ase.build import molecule; from deepmd.calculator import DP; "
        "DP('small.pt').get_forces(molecule('H2O'))"
    )
    command = [sys.executable, "-m", "forcebench.cli", "launch", sys.executable, "-c", script]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "1 of 1 calls (100 %) ran on our kernels" in printed, printed


if __name__ == "__main__":
    main(globals())
