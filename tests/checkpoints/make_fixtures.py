"""Make the parity fixtures from the upstream packages: `python make_fixtures.py [FOLDER]`.

Each fixture is a checkpoint with non-trivial weights and statistics, as plain data, with
upstream's float64 energies, forces, stress and force-loss gradients. Needs `make peers`. With
`--checkpoints`, the files in upstream's formats stay too, with some that must be refused.
"""

import argparse
import sys
import tempfile
from copy import deepcopy
from importlib import import_module
from pathlib import Path

import numpy as np
import torch

from forcebench.checkpoints.peer import run_in_peer
from forcebench.core.frames import Frame
from forcebench.core.neighbours import neighbour_list
from forcebench.integrations import checkpoint_formats
from forcebench.integrations.common.plain import PlainCheckpoint

CUTOFF = 3.5


def frames():
    """A molecule, a skewed cell that is smaller than the cutoff, and a slab."""
    rng = np.random.default_rng(0)
    sites = 1.3 * np.indices((2, 2, 2)).reshape(3, -1).T
    numbers = np.array([8, 1, 6, 1, 1, 8, 6, 1])
    cell = np.array([[2.9, 0.2, -0.1], [0.9, 3.1, 0.3], [-0.5, 0.7, 4.2]])
    return [
        Frame(numbers[:count], (sites + rng.normal(0, 0.15, (8, 3)))[:count], box, np.array(pbc))
        for count, box, pbc in (
            (8, np.zeros((3, 3)), [False] * 3),
            (6, cell, [True] * 3),
            (5, cell, [True, True, False]),
        )
    ]


@torch.no_grad()
def perturb(model, scale=0.1):
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter += scale * (parameter.abs().mean() + 0.1) * torch.randn_like(parameter)


def torchmd_checkpoints(folder):
    from torchmdnet.models.model import create_model

    from forcebench.integrations.torchmd.benchmark import SETTINGS

    base = SETTINGS | {"max_z": 10, "cutoff_upper": CUTOFF, "max_num_neighbors": 64}
    small = {"embedding_dimension": 4, "num_layers": 1, "num_rbf": 5, "precision": 32}
    large = {"embedding_dimension": 10, "num_layers": 2, "num_rbf": 8, "precision": 64}
    large |= {"prior_model": ["Atomref"], "prior_args": [{"max_z": 10}], "trainable_rbf": True}
    other = {"rbf_type": "gauss", "activation": "tanh"}
    tensornet, schnet = {"model": "tensornet"}, {"model": "graph-network"}
    for name, settings in {
        "tensornet_small": tensornet | small,
        "tensornet_large": tensornet | large,
        "tensornet_so3": tensornet | small | other | {"equivariance_invariance_group": "SO(3)"},
        "tensornet_old_format": tensornet | small | {"check_errors": True},
        "schnet_small": schnet | small,
        "schnet_large": schnet | large,
        "schnet_gauss": schnet | small | other | {"neighbor_embedding": False},
        "refused_schnet": schnet | small | {"aggr": "mean"},
    }.items():
        settings = base | settings
        model = create_model(dict(settings), mean=torch.tensor(-0.7), std=torch.tensor(1.9))
        perturb(model)
        for prior in model.prior_model or []:
            prior.atomref.weight.data.normal_()
        state = {f"model.{key}": x for key, x in model.state_dict().items()}
        if "check_errors" in settings:
            state = {k.replace("network.layers.", "network."): x for k, x in state.items()}
            del state["model.representation_model.distance.box"]
        torch.save({"hyper_parameters": settings, "state_dict": state}, folder / f"{name}.ckpt")


def deepmd_checkpoints(folder):
    from deepmd.pt.model.model import get_model
    from deepmd.pt.train.wrapper import ModelWrapper

    type_map, numbers = ["O", "H", "C"], [8, 1, 6]
    crystal = frames()[1]
    sample = {
        "coord": torch.tensor(crystal.positions)[None],
        "atype": torch.tensor([[numbers.index(number) for number in crystal.numbers]]),
        "box": torch.tensor(crystal.cell).view(1, 9),
        "natoms": torch.tensor([[6, 6, 2, 3, 1]]),
    }
    descriptor = {"type": "se_e2_a", "rcut": CUTOFF, "rcut_smth": 0.5, "sel": [17, 23, 11]}
    for name, (embedding, fitting) in {
        "deepmd_small": (
            {"neuron": [3, 6], "axis_neuron": 2, "precision": "float32"},
            {"neuron": [5, 5], "precision": "float32"},
        ),
        "deepmd_two_sides": (
            {"neuron": [2, 4, 8], "axis_neuron": 3, "type_one_side": False, "resnet_dt": True},
            {"neuron": [12, 12, 7], "resnet_dt": False, "activation_function": "silu"},
        ),
        "refused_deepmd": ({"neuron": [2], "axis_neuron": 1, "exclude_types": [[0, 1]]}, {}),
    }.items():
        settings = {"type_map": type_map, "descriptor": descriptor | embedding}
        settings["fitting_net"] = {"neuron": [2]} | fitting
        model = get_model(deepcopy(settings))
        model.get_descriptor().compute_input_stats([sample])
        model.atomic_model.out_bias.normal_()
        model.get_fitting_net().bias_atom_e.normal_()
        perturb(model)
        wrapper = ModelWrapper(model, model_params=settings)
        torch.save({"model": wrapper.state_dict()}, folder / f"{name}.pt")
    dpa3_checkpoints(folder, type_map, sample)


def dpa3_checkpoints(folder, type_map, sample):
    from deepmd.pt.model.model import get_model
    from deepmd.pt.train.wrapper import ModelWrapper

    base = {"n_dim": 5, "e_dim": 3, "a_dim": 2, "nlayers": 3, "axis_neuron": 2}
    base |= {"e_rcut": CUTOFF, "e_rcut_smth": 3.0, "a_rcut": 2.6, "a_rcut_smth": 2.2}
    base |= {"smooth_edge_update": True, "update_residual": 0.5}
    published = {"a_compress_rate": 1, "a_compress_e_rate": 2, "a_compress_use_split": True}
    published |= {"edge_init_use_dist": True, "use_exp_switch": True}
    silut = {"activation_function": "silut:0.6"}  # low, so that both of its sides are in use
    for name, (repflow, descriptor, fitting) in {
        # Upstream's example for water, with so few slots that it drops edges and angles.
        "dpa3_padded": (published | {"e_sel": 20, "a_sel": 7}, silut, silut),
        "dpa3_defaults": ({"e_sel": 40, "a_sel": 9, "smooth_edge_update": False}, {}, {}),
        "dpa3_dynamic": (
            {"e_sel": 60, "a_sel": 30, "use_dynamic_sel": True, "fix_stat_std": 0.0, "n_dim": 6},
            {"precision": "float32"},
            {"precision": "float32", "neuron": [6, 12, 4]},
        ),
        "dpa3_branches": (
            published
            | {"e_sel": 60, "a_sel": 30, "use_dynamic_sel": True, "nlayers": 2}
            | {"sequential_update": True, "a_compress_use_split": False},
            {"activation_function": "custom_silu:0.6"}
            | {"add_chg_spin_ebd": True, "default_chg_spin": [-1, 2]},
            {"dim_case_embd": 2, "numb_fparam": 2, "default_fparam": [0.3, 1.0]},
        ),
    }.items():
        settings = {
            "type_map": type_map,
            "descriptor": {"type": "dpa3", "repflow": base | repflow} | descriptor,
            "fitting_net": {"neuron": [4, 4]} | fitting,
        }
        branches = {"Default": settings}
        if "dim_case_embd" in fitting:
            branches = {"ions": settings, "water": settings | {"model_branch_alias": ["Default"]}}
        models = {key: get_model(deepcopy(branch)) for key, branch in branches.items()}
        for case, model in enumerate(models.values()):
            model.get_descriptor().compute_input_stats([sample])
            model.atomic_model.out_bias.normal_()
            if len(models) > 1:
                model.set_case_embd(case)
                model.get_fitting_net().fparam_avg.normal_()
                model.get_fitting_net().fparam_inv_std.normal_()
            perturb(model)
        settings = {"model_dict": branches} if len(models) > 1 else settings
        wrapper = ModelWrapper(models, model_params=settings)
        torch.save({"model": wrapper.state_dict()}, folder / f"{name}.pt")


def mace_checkpoints(folder):
    from mace import modules

    irreps = import_module("e3nn.o3").Irreps  # after mace, without which it does not load
    plain = modules.RealAgnosticInteractionBlock
    residual = modules.RealAgnosticResidualInteractionBlock
    base = {
        "r_max": CUTOFF,
        "num_bessel": 4,
        "num_polynomial_cutoff": 5,
        "max_ell": 2,
        "correlation": 2,
        "num_interactions": 2,
        "interaction_cls_first": residual,
        "interaction_cls": residual,
        "hidden_irreps": irreps("2x0e+2x1o"),
        "MLP_irreps": irreps("3x0e"),
        "radial_MLP": [5],
        "gate": torch.nn.functional.silu,
        "num_elements": 4,
        "atomic_numbers": [1, 6, 7, 8],
        "atomic_energies": np.array([-0.5, -1.1, -1.3, -1.7]),
        "avg_num_neighbors": 1.7,
        "atomic_inter_scale": 1.3,
        "atomic_inter_shift": -0.2,
    }
    repulsive = {"distance_transform": "Agnesi", "pair_repulsion": True}
    heads = {"heads": ["pt_head", "Default"], "atomic_energies": -np.arange(8.0).reshape(2, 4)}
    heads |= {"atomic_inter_scale": [0.7, 1.3], "atomic_inter_shift": [0.4, -0.2]}
    for name, (dtype, settings) in {
        "mace_mp_0": (torch.float64, {"max_ell": 3, "correlation": 3, "radial_MLP": [4, 5, 3]}),
        "mace_mp_0b": (torch.float64, repulsive | {"interaction_cls_first": plain}),
        "mace_mp_0b2": (
            torch.float64,
            repulsive
            | {"interaction_cls_first": modules.RealAgnosticDensityInteractionBlock}
            | {"interaction_cls": modules.RealAgnosticDensityResidualInteractionBlock},
        ),
        "mace_off23": (
            torch.float64,
            {"interaction_cls_first": plain, "hidden_irreps": irreps("3x0e+3x1o+3x2e")},
        ),
        "mace_float32": (torch.float32, {"correlation": 3, "num_interactions": 3}),
        "mace_one_layer": (torch.float64, {"num_interactions": 1}),
        "mace_soft": (torch.float64, {"distance_transform": "Soft", "num_interactions": 1}),
        "mace_heads": (torch.float64, heads),
        "refused_mace": (torch.float64, {"radial_type": "gaussian", "num_interactions": 1}),
    }.items():
        torch.set_default_dtype(dtype)
        torch.save(modules.ScaleShiftMACE(**base | settings), folder / f"{name}.model")


def converged_pme(folder):
    """Only converged values are comparable: torch-pme interpolates with other polynomials."""
    import torchpme

    frame, cutoff, charges = frames()[1], 7.0, {1: 0.41, 6: -0.13, 8: -0.83}
    edges, shifts = (torch.tensor(x) for x in neighbour_list(frame, cutoff))
    potential = torchpme.CoulombPotential(smearing=1.0, prefactor=torchpme.prefactors.eV_A)
    calculator = torchpme.PMECalculator(potential, 0.1, 7, full_neighbor_list=True)
    unstrained = torch.tensor(frame.positions, requires_grad=True)
    strain = torch.eye(3, requires_grad=True)
    positions, cell = unstrained @ strain, torch.tensor(frame.cell) @ strain
    distances = (positions[edges[1]] - positions[edges[0]] + shifts.double() @ cell).norm(dim=1)
    q = torch.tensor([[charges[number]] for number in frame.numbers])
    energy = (q * calculator(q, cell, positions, edges.T, distances)).sum()
    energy.backward()
    results = {"energy": energy.detach()[None], "forces": -unstrained.grad}
    results["stress"] = strain.grad[None] / np.linalg.det(frame.cell)
    settings = {"elements": list(charges), "charges": list(charges.values())}
    arrays = {name: value.numpy() for name, value in results.items()}
    PlainCheckpoint("pme", settings, frames=[frame], results=arrays).save(folder / "pme.npz")


PEERS = {family: package.peer for family, (package, _) in checkpoint_formats().items()}


def in_peer(peer, fixtures, checkpoints):
    from forcebench.checkpoints.extract import answer

    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    globals()[f"{peer}_checkpoints"](checkpoints)
    torch.set_default_dtype(torch.float64)
    extractor = import_module(f"forcebench.integrations.{peer}.checkpoint").Checkpoint
    for family in (family for family in PEERS if PEERS[family] == peer):
        for path in sorted(checkpoints.glob(f"{family}_*")):
            request = PlainCheckpoint(family, frames=frames())
            fixture = answer(extractor(path, family, trust=True), request, gradients=True)
            fixture.save(fixtures / f"{path.stem}.npz")
    if peer == "torchmd":
        converged_pme(fixtures)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent / "fixtures")
    parser.add_argument("--checkpoints", type=Path)
    parser.add_argument("--only", choices=sorted(set(PEERS.values())))
    parser.add_argument("--in-peer", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.in_peer:
        return in_peer(given.only, given.folder, given.checkpoints)
    for peer in [given.only] if given.only else sorted(set(PEERS.values())):
        with tempfile.TemporaryDirectory() as scratch:
            paths = [
                Path(x).absolute() for x in (__file__, given.folder, given.checkpoints or scratch)
            ]
            script, folder, checkpoints = map(str, paths)
            arguments = [script, folder, "--checkpoints", checkpoints, "--only", peer, "--in-peer"]
            done = run_in_peer(peer, arguments, Path(scratch))
            if done.returncode:
                return done.stderr


if __name__ == "__main__":
    sys.exit(main())
