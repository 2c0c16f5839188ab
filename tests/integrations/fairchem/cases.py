"""fairchem's eSEN and UMA, accelerated. Run in its environment by `test_packages.py`."""

import copy
import tempfile

import hydra
import numpy as np
import torch
from ase.neighborlist import neighbor_list
from fairchem.core import FAIRChemCalculator
from fairchem.core.datasets.atomic_data import AtomicData, atomicdata_list_to_batch
from fairchem.core.models.uma import escn_md
from fairchem.core.units.mlip_unit import load_predict_unit
from fairchem.core.units.mlip_unit.api.inference import InferenceSettings, MLIPInferenceCheckpoint
from peer_cases import assert_as_plain, assert_equal, everything, main, saying
from so2_structures import octahedron, periodic

from forcebench import accelerate
from forcebench.integrations.common.benchmark import randomise_constant_weights

ALL = "SO(2) convolution ×2, Wigner matrices ×1, edge embedding ×1, radial network ×3); outputs"
UMA = {
    "model": "fairchem.core.models.uma.escn_moe.eSCNMDMoeBackbone",
    "num_experts": 3,
    "use_composition_embedding": True,
}


def settings(**changes):
    sizes = {"sphere_channels": 4, "hidden_channels": 4, "edge_channels": 6}
    backbone = {
        "model": "escnmd_backbone",
        "num_distance_basis": 8,
        "cutoff": 3.0,
        "ff_type": "spectral",
        "otf_graph": True,
        "always_use_pbc": False,
        "direct_forces": False,
        "regress_stress": True,
        "dataset_mapping": {"omol": "omol"},
    }
    return {
        "_target_": "fairchem.core.models.base.HydraModel",
        "backbone": backbone | sizes | changes,
        "heads": {"all": {"module": "fairchem.core.models.uma.escn_md.MLP_EFS_Head"}},
        "pass_through_head_outputs": True,
        "model_id": "test",
    }


def build(**changes):
    model = hydra.utils.instantiate(settings(**changes), _convert_="all")
    randomise_constant_weights(model)
    return model


def data_of(*structures):
    """With edges, which a model that makes its own ignores."""
    parts = []
    for atoms in structures:
        data = AtomicData.from_ase(atoms, task_name="omol", target_dtype=torch.get_default_dtype())
        receivers, senders, shifts = map(torch.tensor, neighbor_list("ijS", atoms, 3.0))
        data.edge_index, data.nedges = (
            torch.stack([senders, receivers]),
            torch.tensor([len(shifts)]),
        )
        data.cell_offsets = shifts.to(data.pos)
        parts.append(data)
    return atomicdata_list_to_batch(parts)


def results(model, *structures):
    torch.manual_seed(1)
    outputs = {name: x[name] for name, x in model(data_of(*structures)).items()}
    return everything(model, outputs) | {"next_random_number": torch.rand(1)}


def assert_accelerated(model, *said, structures=None):
    structures = structures or (periodic(), periodic(1)[:5])
    assert_as_plain(model, lambda x: results(x, *structures), said, torch.get_default_dtype())


def check_training_and_inference():
    assert_accelerated(build(), ALL)
    assert_accelerated(build(otf_graph=False, ff_type="grid"), ALL)


def check_float32_and_fewer_orders():
    torch.set_default_dtype(torch.float32)
    assert_accelerated(build(lmax=3, mmax=1, hidden_channels=6), ALL)


def check_experts_in_checkpointed_chunks():
    usual = escn_md.ESCNMD_DEFAULT_EDGE_ACTIVATION_CHECKPOINT_CHUNK_SIZE
    escn_md.ESCNMD_DEFAULT_EDGE_ACTIVATION_CHECKPOINT_CHUNK_SIZE = 40
    model = build(activation_checkpointing=True, **UMA)
    escn_md.ESCNMD_DEFAULT_EDGE_ACTIVATION_CHECKPOINT_CHUNK_SIZE = usual
    assert_accelerated(model, ALL, ALL)  # its first step in training gives it a figure


def hessian(model, atoms):
    model.backbone.regress_config.hessian = True
    return model.eval()(data_of(atoms))["hessian"]["hessian"]


def check_edges_along_the_axes():
    model = build()
    assert_accelerated(model, ALL, structures=[octahedron()])
    expected = hessian(copy.deepcopy(model), octahedron())
    with saying(ALL):
        torch.testing.assert_close(hessian(model, octahedron()), expected, rtol=1e-9, atol=1e-12)
    # The package's own Euler angles have a pole there, and a model on them keeps them.
    euler = build(use_quaternion_wigner=False)
    euler.load_state_dict(model.state_dict(), strict=False)
    assert not torch.allclose(hessian(euler, octahedron()), expected, rtol=1e-3, atol=1e-6)
    assert_accelerated(euler.train(), "its Euler angles", structures=[periodic()])


def check_unknown_modules_keep_their_code():
    model = build()
    kind = type(model.backbone.blocks[0].edge_wise)

    class Doubled(kind):
        def forward_chunk(self, *args):
            return 2 * super().forward_chunk(*args)

    model.backbone.blocks[0].edge_wise.__class__ = Doubled
    assert_accelerated(model, "×1, edge embedding ×1, radial network ×3; blocks.0.edge_wise keeps")
    assert_accelerated(build(act_type="s2"), "runs as before: blocks.1.edge_wise keeps its own")


def check_a_later_change_is_noticed():
    assert_accelerated(model := build(), ALL)
    model.backbone.blocks[1].edge_wise.act.scalar_act = torch.nn.Tanh()
    with saying("it holds a Tanh in place of a SiLU"):
        assert_equal(results(model, periodic()), results(copy.deepcopy(model), periodic()))


def save_checkpoint(path, **changes):
    def task(name, level, size):
        home = "fairchem.core.units.mlip_unit.mlip_unit"
        return {
            "_target_": f"{home}.Task",
            "name": name,
            "level": level,
            "property": name,
            "out_spec": {"_target_": f"{home}.OutputSpec", "dim": [size], "dtype": "float32"},
            "normalizer": {"_target_": "fairchem.core.modules.normalization.normalizer.Normalizer"},
            "datasets": ["omol"],
        }

    model = build(**changes)
    averaged = torch.optim.swa_utils.AveragedModel(model).state_dict()
    tasks = [task("energy", "system", 1), task("forces", "atom", 3)]
    config = settings(**changes) | {"_convert_": "all"}
    torch.save(MLIPInferenceCheckpoint(config, model.state_dict(), averaged, tasks), path)


def calculator(path, options):
    return FAIRChemCalculator(load_predict_unit(path, options, device="cpu"), "omol")


def check_its_calculator():
    torch.set_default_dtype(torch.float32)
    merged = InferenceSettings(merge_mole=True, activation_checkpointing=False)
    for changes, options in (({}, "batch"), ({}, "default"), (UMA, "batch"), (UMA, merged)):
        with (
            tempfile.NamedTemporaryFile() as file,
            torch.compiler.set_stance(force_backend="eager"),
        ):
            save_checkpoint(file.name, **changes)
            plain, fast = calculator(file.name, "batch"), calculator(file.name, options)
            if options is merged:  # the first call makes a new backbone
                fast.get_forces(periodic(2))
            with saying(ALL):
                accelerate(fast.predictor.model)
                for atoms in (periodic(), periodic(1)):
                    for name in ("energy", "forces", "stress"):
                        found, expected = (x.get_property(name, atoms) for x in (fast, plain))
                        assert np.abs(found - expected).max() < 1e-4 * np.abs(expected).max()


if __name__ == "__main__":
    main(globals())
