"""TorchMD-Net's own models, accelerated."""

from unittest.mock import patch

import torch
from ase.build import molecule
from peer_cases import assert_equal, everything, main, saying
from torchmdnet.calculators import TMDNETCalculator
from torchmdnet.models import tensornet
from torchmdnet.models.model import create_model

import forcebench
from forcebench.integrations.torchmd.benchmark import SETTINGS
from forcebench.integrations.torchmd.plain_path import plain_path

SMALL = SETTINGS | {"model": "tensornet", "embedding_dimension": 8, "num_layers": 2, "num_rbf": 6}
SMALL |= {"max_z": 10, "cutoff_upper": 3.0, "max_num_neighbors": 32}
SMALL |= {"derivative": True, "precision": 64}
ETHANOL, WATER = molecule("CH3CH2OH"), molecule("H2O")


def compare(said, call=None, train=True, **changes):
    with plain_path():  # its Warp kernels are not right to float64's limit
        model = create_model(SMALL | changes, mean=torch.tensor(-0.7), std=torch.tensor(1.9))
        for prior in model.prior_model or []:
            prior.atomref.weight.data.normal_()
        atoms, structure = ETHANOL + WATER, torch.tensor([0] * 9 + [1] * 3)

        def results():
            given = torch.tensor(atoms.numbers), torch.tensor(atoms.positions), structure
            energy, forces = model.train(train)(*given, **call or {})
            return everything(model, {"energy": energy, "forces": forces})

        expected = results()
        with saying(said):
            forcebench.accelerate(model)
            model.output_model.dim_size = 0
            assert_equal(results(), expected)
            assert model.output_model.dim_size == 2
        return model, results


def check_architectures():
    compare("our TensorNet", prior_model=["Atomref"], prior_args=[{"max_z": 10, "trainable": True}])
    compare("our TensorNet", trainable_rbf=True, equivariance_invariance_group="SO(3)")
    compare("our TensorNet", static_shapes=True)
    compare("our SchNet", model="graph-network", trainable_rbf=True)


def check_each_way_to_call():
    compare("replaced", {"box": 6.1 * torch.eye(3).repeat(2, 1, 1)})
    compare("replaced", {"q": torch.zeros(2)}, train=False)
    compare("a total charge is not implemented", {"q": torch.ones(2)})


def check_changes_after_the_proof():
    model, results = compare("replaced")
    model.representation_model.layers[1].act = torch.nn.Tanh()
    with saying("our results differ"), plain_path():
        results()
    model, results = compare("replaced")
    model.representation_model.layers[1].equivariance_invariance_group = "SO(3)"
    with saying("layers.1.equivariance_invariance_group"), plain_path():
        results()


def check_changes_that_no_batch_shows():
    def subclass(model):
        class Mine(type(model.output_model.output_network)):
            pass

        model.output_model.output_network.__class__ = Mine

    def clip(model):
        model.output_model.output_network.layers[1] = torch.nn.Sequential(
            torch.nn.SiLU(), torch.nn.Hardtanh(-1e3, 1e3)
        )

    def embedding(name, value):
        return lambda model: setattr(model.representation_model.tensor_embedding.emb, name, value)

    for change, reason in (
        (subclass, "Mine is not a class"),
        (clip, "it holds a Hardtanh"),
        (embedding("padding_idx", 7), "padding_idx = 7"),
        (embedding("max_norm", 1e3), "max_norm"),
    ):
        model, results = compare("replaced")
        change(model)
        with saying(reason), plain_path():
            results()


def check_a_model_that_we_lack():
    compare("runs as before: the model has cutoff_lower = 0.5", cutoff_lower=0.5)


def check_a_check_leaves_the_warp_kernels_to_other_threads():
    seen, norm = [], torch.nn.functional.layer_norm

    def watched(*given, **named):
        seen.append((tensornet.OPT, tensornet.compose_tensor))
        return norm(*given, **named)

    before = tensornet.OPT, tensornet.compose_tensor
    with patch("torch.nn.functional.layer_norm", watched), saying("replaced"):
        model = forcebench.accelerate(create_model(SMALL))
        model(torch.tensor(ETHANOL.numbers), torch.tensor(ETHANOL.positions))
    assert before[0] and set(seen) == {before}


def check_its_calculator():
    torch.set_default_dtype(torch.float32)
    settings = SMALL | {"precision": 32}
    state = {f"model.{name}": x for name, x in create_model(settings).state_dict().items()}
    torch.save({"hyper_parameters": settings, "state_dict": state}, "small.ckpt")

    def results(calculator):
        atoms = ETHANOL.copy()
        atoms.calc, atoms.info["charge"] = calculator, 0
        atoms.get_forces()
        return {name: torch.tensor(x) for name, x in calculator.results.items()}

    plain, fast = TMDNETCalculator("small.ckpt"), TMDNETCalculator("small.ckpt")
    with saying("replaced"):
        forcebench.accelerate(fast.model)
        assert_equal(results(fast), results(plain), torch.float32)


if __name__ == "__main__":
    main(globals())
