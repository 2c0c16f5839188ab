"""mace-torch's own models, accelerated."""

# isort: off
from mace import data, modules, tools  # first: e3nn 0.4.4 needs the switch that mace sets
from e3nn import o3
from e3nn.util import jit

# isort: on
import io
import zipfile
from copy import deepcopy
from unittest.mock import patch

import numpy as np
import torch
from ase.build import bulk, molecule
from mace.calculators import MACECalculator
from mace.modules import lora
from mace.tools.torch_geometric import Batch
from peer_cases import assert_equal, everything, main, saying

import forcebench
from forcebench.checkpoints import export_checkpoint, import_checkpoint
from forcebench.errors import InputError

CRYSTAL = bulk("MgO", "rocksalt", a=3.6).repeat((1, 1, 2))  # near enough for the ZBL term
CRYSTAL.rattle(0.1)
RESIDUAL = modules.RealAgnosticResidualInteractionBlock
BY_MODULE = "replaced modules"
HEADS = {
    "heads": ["pt_head", "Default", "other"],
    "atomic_energies": -np.arange(9.0).reshape(3, 3),
    "atomic_inter_scale": [0.7, 1.3, 2.0],
    "atomic_inter_shift": [0.4, -0.2, 0.1],
}
FOUNDATION = {
    "atomic_numbers": [*range(1, 84), *range(89, 95)],
    "num_elements": 89,
    "atomic_energies": -np.arange(89.0),
    "interaction_cls_first": modules.RealAgnosticDensityInteractionBlock,
    "interaction_cls": modules.RealAgnosticDensityResidualInteractionBlock,
    "distance_transform": "Agnesi",
    "pair_repulsion": True,
}


def build(scaled=True, **changes):
    settings = {
        "r_max": 3.5,
        "num_bessel": 4,
        "num_polynomial_cutoff": 5,
        "max_ell": 2,
        "correlation": 2,
        "num_interactions": 2,
        "interaction_cls_first": RESIDUAL,
        "interaction_cls": RESIDUAL,
        "hidden_irreps": o3.Irreps("4x0e+4x1o"),
        "MLP_irreps": o3.Irreps("3x0e"),
        "radial_MLP": [5],
        "gate": torch.nn.functional.silu,
        "num_elements": 3,
        "atomic_numbers": [8, 1, 12],
        "atomic_energies": np.array([-0.5, -1.1, -1.3]),
        "avg_num_neighbors": 3.0,
    }
    if not scaled:
        return modules.MACE(**settings | changes)
    scale = {"atomic_inter_scale": 1.3, "atomic_inter_shift": -0.2}
    return modules.ScaleShiftMACE(**settings | scale | changes)


def batch(model):
    table = tools.AtomicNumberTable(model.atomic_numbers.tolist())
    frames = [data.config_from_atoms(x) for x in (CRYSTAL, molecule("H2O"), molecule("H"))]
    graphs = [data.AtomicData.from_config(x, z_table=table, cutoff=3.5) for x in frames]
    return Batch.from_data_list(graphs).to_dict() | {"head": torch.arange(3) % len(model.heads)}


def results(model, **options):
    outputs = model(batch(model), **{"training": model.training, "compute_stress": True} | options)
    outputs["displacement"] = outputs["displacement"].detach()
    return outputs.keys(), everything(model, outputs)


def compare(model, *said, **options):
    names, expected = results(model, **options)
    with saying(*said):
        forcebench.accelerate(model)
        same_names, found = results(model, **options)
    assert names == same_names
    assert_equal(found, expected, torch.get_default_dtype())


def check_architectures():
    for changes in (
        FOUNDATION,
        HEADS | {"distance_transform": "Soft"},
        {"hidden_irreps": o3.Irreps("4x0e")},
        {"hidden_irreps": o3.Irreps("4x0e+4x1o+4x2e")},
        {"scaled": False, "pair_repulsion": True},
    ):
        compare(build(**changes), "replaced")


def check_float32():
    torch.set_default_dtype(torch.float32)
    compare(build(correlation=3), "replaced")


def check_each_way_to_call():
    model = build()
    compare(deepcopy(model), "replaced", compute_stress=False)
    compare(deepcopy(model), "replaced", compute_stress=False, compute_virials=True)
    compare(deepcopy(model), "replaced", compute_stress=False, compute_force=False)
    compare(deepcopy(model).eval(), "replaced")
    compare(deepcopy(model), "takes compute_displacement", compute_displacement=True)


def check_hessians_edge_forces_and_atomic_stresses():
    model = build()
    compare(deepcopy(model), "replaced the forward", compute_hessian=True)
    compare(
        deepcopy(model).eval(), "replaced the forward", compute_hessian=True, compute_stress=False
    )
    compare(deepcopy(model), BY_MODULE, compute_edge_forces=True)
    compare(deepcopy(model).eval(), BY_MODULE, compute_atomic_stresses=True)


def check_lora():
    model = lora.inject_LoRAs(build(**HEADS), rank=2, alpha=3)
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight) * weight.requires_grad
    with torch.no_grad():  # the adapters keep this call's weights
        model(batch(model), compute_force=False)
    compare(model, "replaced the forward")
    assert model.products[0].linear._cached_merged_weight is None


def check_blocks_that_our_model_lacks():
    block = modules.RealAgnosticResidualNonLinearInteractionBlock
    kernels = "convolution ×2", "symmetric contraction ×2"
    for dtype, said in zip((torch.float64, torch.float32), kernels, strict=True):
        torch.set_default_dtype(dtype)
        model = build(interaction_cls_first=block, interaction_cls=block, correlation=3)
        compare(model, "keeps its own forward: the model has interaction = 'RealAg", said)


def check_changes_after_the_proof():
    """Each is followed, or sends the call back to the package."""

    def swap_a_readout(model):
        model.readouts[0] = deepcopy(model.readouts[0])
        model.readouts[0].linear.weight.data.mul_(2)

    def patch_a_forward(model):
        model.readouts[0].forward = lambda features, heads: features[:, :1]

    def hook(model):
        model.products[0].register_forward_hook(lambda *given: 2 * given[-1])

    for change, *said in (
        (lambda model: model.products[0].requires_grad_(False),),
        (lambda model: model.scale_shift.scale.data.mul_(2), "replaced"),
        (lambda model: model.radial_embedding.cutoff_fn.r_max.data.sub_(0.5), "r_max", BY_MODULE),
        (
            lambda model: setattr(model.spherical_harmonics, "normalize", False),
            "normalize",
            BY_MODULE,
        ),
        (swap_a_readout, "replaced"),
        (patch_a_forward, "the method forward", BY_MODULE),
        (hook, "it has hooks"),
    ):
        model = forcebench.accelerate(build())
        with saying("replaced"):
            results(model)
        change(model)
        with saying(*said):
            assert_equal(results(model)[1], results(deepcopy(model))[1])


def check_derivatives_that_the_caller_takes():
    def derivatives(model):
        given = batch(model)
        forces = model(given, training=True)["forces"]
        (curvature,) = torch.autograd.grad(forces.square().sum(), given["positions"])
        given["shifts"].requires_grad_()
        energy = model(given, compute_force=False)["energy"].sum()
        return {"forces": curvature, "edges": torch.autograd.grad(energy, given["shifts"])[0]}

    expected = derivatives(model := build())
    with saying("replaced", "the shifts or the cell are differentiated"):
        assert_equal(derivatives(forcebench.accelerate(model)), expected)


def check_a_list_that_is_not_symmetric():
    def without_a_ring(given):
        """Each atom still sends as many edges as it receives."""
        kept = torch.ones(len(given["shifts"]), dtype=torch.bool)
        for edge in ([0, 1], [1, 2], [2, 0]):
            kept[(torch.tensor(edge) == given["edge_index"].T).all(1).nonzero()[0]] = False
        rows = {name: given[name][kept] for name in ("shifts", "unit_shifts")}
        return given | rows | {"edge_index": given["edge_index"][:, kept]}

    def with_one_other_shift(given):
        given["shifts"][0, 0] += 1e-6
        return given

    def with_a_bridge(given):
        bridge = torch.tensor([[0, 4], [4, 0]])
        rows = {
            name: torch.cat([given[name], torch.zeros(2, 3)]) for name in ("shifts", "unit_shifts")
        }
        return given | rows | {"edge_index": torch.cat([given["edge_index"], bridge], 1)}

    compare(model := build(), "replaced")
    with saying("both directions", "joins two structures"):
        for change in (without_a_ring, with_one_other_shift, with_a_bridge):
            found, expected = (x(change(batch(x)))["forces"] for x in (model, deepcopy(model)))
            assert_equal({"forces": found}, {"forces": expected})


def check_derivatives_in_the_displacement():
    def derivatives(model):
        outputs = model(batch(model), training=True, compute_stress=True)
        found = {}
        for name in ("energy", "node_energy", "node_feats", "forces", "virials", "stress"):
            value = outputs[name]
            for order in (1, 2):
                weights = torch.arange(value.numel()).sin().view_as(value)
                (value,) = torch.autograd.grad(
                    value, outputs["displacement"], weights, create_graph=True
                )
                found[f"gradients/{name} {order}"] = value.detach()
        return found

    expected = derivatives(model := build())
    with saying("replaced"):
        assert_equal(derivatives(forcebench.accelerate(model)), expected)


def check_what_is_not_known_keeps_its_own_code():
    """No batch here shows any of these changes, and the known modules are still replaced."""

    class HardCore(modules.radial.ZBLBasis):
        def forward(self, x, *others):
            return super().forward(x.clamp(min=0.1), *others)

    def silu(x):
        return torch.nn.functional.silu(x).clamp(max=1e3)

    def subclass(model):
        model.pair_repulsion_fn = HardCore(p=5)

    def method(model):
        model.scale_shift.forward = model.scale_shift.forward

    def gate(model):
        model.readouts[1].non_linearity.acts[0].f = silu

    def clip(model):
        model.interactions[0].reshape = torch.nn.Sequential(
            model.interactions[0].reshape, torch.nn.Hardtanh(-1e3, 1e3)
        )

    for change, reason in (
        (subclass, "HardCore is not a class"),
        (method, "the method forward of a ScaleShiftBlock"),
        (gate, "gate = '<function"),
        (clip, "it holds a Sequential"),
    ):
        change(model := build(pair_repulsion=True))
        compare(model, reason, BY_MODULE)

    compare(model := build(), "replaced")
    lengths = modules.utils.get_edge_vectors_and_lengths
    with (
        patch("mace.modules.utils.get_edge_vectors_and_lengths", lambda **x: lengths(**x)),
        saying("the code of ScaleShiftMACE differs", BY_MODULE),
    ):
        results(model)


def check_scripting():
    compare(model := build(), "replaced")
    expected = model(batch(model))["forces"]
    torch.jit.save(jit.compile(model), saved := io.BytesIO())
    assert b"forcebench" not in saved.getvalue()
    saved.seek(0)
    torch.testing.assert_close(torch.jit.load(saved)(batch(model))["forces"], expected)


def check_its_calculator():
    def calculated(model):
        atoms = CRYSTAL.copy()
        atoms.calc = MACECalculator(models=[model], device="cpu", head="other")
        atoms.get_stress()
        found = atoms.calc.results | {"hessian": atoms.calc.get_hessian(atoms)}
        return {name: torch.tensor(x) for name, x in found.items()}

    expected = calculated(model := build(**HEADS))
    with saying("replaced"):
        assert_equal(calculated(forcebench.accelerate(model)), expected)


def _save_as_if_on_a_gpu(model, path):
    """Every tensor's location is cuda:0, in the TorchScript inside the pickle too."""
    save = torch.jit.save

    def save_script(module, buffer):
        save(module, plain := io.BytesIO())
        with zipfile.ZipFile(plain) as source, zipfile.ZipFile(buffer, "w") as target:
            for name in source.namelist():
                content = source.read(name).replace(b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:0")
                target.writestr(name, content)

    with (
        patch("torch.jit.save", save_script),
        patch("torch.serialization.location_tag", lambda _: "cuda:0"),
    ):
        torch.save(model, path)


def check_a_head_of_a_file_from_a_gpu_is_imported_without_another_environment():
    _save_as_if_on_a_gpu(model := build(**HEADS), "gpu.model")
    try:
        torch.load("gpu.model", map_location="cpu", weights_only=False)
    except (RuntimeError, NotImplementedError) as error:
        assert "CUDA" in str(error)
    else:
        raise AssertionError("the file loads as it is, so it tests nothing")

    with patch.dict("os.environ", FORCEBENCH_PEERS="nowhere"):
        ours = import_checkpoint(
            "gpu.model", "mace", CRYSTAL, trust=True, head="other", dtype=torch.float32
        )
        assert ours.scale.dtype == torch.float32 and ours.scale == 2
        ours.shift += 1
        export_checkpoint(ours, "gpu.model", "moved.model", trust=True, head="other")
        try:
            import_checkpoint("gpu.model", "mace", CRYSTAL, trust=True, head="third")
        except InputError as error:
            assert "no head 'third'; its heads are ['pt_head'" in str(error)
        else:
            raise AssertionError("an unknown head was imported")
    moved = torch.load("moved.model", weights_only=False).scale_shift.shift
    torch.testing.assert_close(moved - model.scale_shift.shift, torch.tensor([0.0, 0.0, 1.0]))


if __name__ == "__main__":
    main(globals())
