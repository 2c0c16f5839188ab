"""torch-pme's calculators, accelerated, beside plain ones that go through the same changes."""

import copy
import io
import pickle
from contextlib import nullcontext
from unittest.mock import patch

import torch
import torchpme
from peer_cases import assert_equal, main, saying
from torch import nn
from torchpme.lib import kspace_filter

from forcebench import accelerate
from forcebench.integrations.common import checked_call
from forcebench.integrations.torchpme import kept_filter

KEEPS = "replaced the k-space filter"
KINDS = torchpme.PMECalculator, torchpme.P3MCalculator


def coulomb():
    return torchpme.CoulombPotential(smearing=1.0)


def trainable():
    parts = [torchpme.InversePowerLawPotential(exponent=n, smearing=1.0) for n in (1, 2)]
    return torchpme.CombinedPotential(parts, torch.tensor([1.0, 0.5]), smearing=1.0)


class Pair:
    def __init__(self, kind=torchpme.P3MCalculator, potential=coulomb):
        self.fast, self.plain = accelerate(kind(potential(), 1.5)), kind(potential(), 1.5)
        self.cell = torch.tensor([[5.0, 0.0, 0.0], [1.0, 4.5, 0.0], [0.5, -1.0, 5.5]])
        self.positions, self.charges = torch.rand(6, 3) @ self.cell, torch.randn(6, 2)

    def both(self, change):
        with torch.no_grad():
            change(self.fast), change(self.plain)

    def arguments(self):
        positions = self.positions.to(self.cell.dtype, copy=True).requires_grad_()
        pairs = torch.combinations(torch.arange(6))
        distances = (positions[pairs[:, 0]] - positions[pairs[:, 1]]).norm(dim=1)
        return self.charges.to(self.cell.dtype), self.cell, positions, pairs, distances

    def results(self, calculator):
        """With the gradients of a force loss, in all that asks for one."""
        charges, cell, positions, *pairs = self.arguments()
        results = {"potentials": calculator(charges, cell, positions, *pairs)}
        if torch.is_grad_enabled():
            energy = (charges * results["potentials"]).sum()
            (results["forces"],) = torch.autograd.grad(-energy, positions, create_graph=True)
            given = {"positions": positions, "cell": cell, **dict(calculator.named_parameters())}
            wanted = {f"gradients/{name}": x for name, x in given.items() if x.requires_grad}
            loss = energy + results["forces"].square().sum()
            results |= zip(wanted, torch.autograd.grad(loss, [*wanted.values()]), strict=True)
        return {name: x.detach() for name, x in results.items()}

    def meshes(self, calculator=None):
        """How many meshes of wave vectors a call builds. Its results must be the plain ones."""
        with patch.object(torch.fft, "rfftfreq", wraps=torch.fft.rfftfreq) as counted:
            found = self.results(calculator or self.fast)
        assert_equal(found, self.results(self.plain), self.cell.dtype)
        return counted.call_count

    def proved(self):
        with saying(KEEPS):
            self.meshes()
        assert self.meshes() == 0
        return self


def check_its_calculators_build_one_mesh_for_a_cell():
    for kind in KINDS:
        pair = Pair(kind).proved()
        assert type(pair.fast) is kind and [*pair.fast.state_dict()] == [*pair.plain.state_dict()]
        pair.positions, pair.cell = pair.positions + torch.randn(6, 3), pair.cell.clone()
        with saying():
            assert pair.meshes() == 0
        mesh = torch.randn(1, *pair.plain.kspace_filter.ns_mesh.tolist())
        assert pair.fast.kspace_filter(mesh).equal(pair.plain.kspace_filter(mesh))


def check_a_changed_value_builds_the_filter_again():
    pair = Pair().proved()
    changes = [
        lambda: setattr(pair, "cell", 1.1 * pair.cell),
        lambda: pair.cell.mul_(1.01),
        lambda: pair.cell.data[1, 0].add_(1e-3),
        lambda: pair.both(lambda x: x.potential.smearing.data.mul_(1.2)),
        lambda: pair.both(lambda x: setattr(x.potential, "prefactor", torch.tensor(2.0))),
        lambda: pair.both(lambda x: x.load_state_dict(Pair().plain.state_dict())),
        lambda: pair.both(lambda x: setattr(x, "mesh_spacing", 0.7)),
    ]
    for change in changes:
        change()
        with saying():
            assert [pair.meshes(), pair.meshes()] == [1, 0]


def check_a_filter_that_was_used_or_edited_is_put_right():
    pair = Pair().proved()
    for change in (lambda x: x._kfilter.mul_(2), lambda x: x.update(2 * pair.cell)):
        change(pair.fast.kspace_filter)
        assert pair.meshes() == 0


def check_any_other_change_is_proved_again():
    pair = Pair().proved()
    pair.both(lambda x: setattr(x.kspace_filter, "mode", 1))
    pair.proved().both(lambda x: setattr(x.kspace_filter, "kernel", trainable().potentials[1]))
    pair.proved().both(lambda x: x.float())
    pair.cell = pair.cell.float()
    torch.set_default_dtype(torch.float32)  # which torch-pme's interpolation weights take
    pair.proved()


def check_a_cache_that_goes_wrong_later_is_caught():
    with patch.object(checked_call, "SHORTEST_GAP", 3):
        pair = Pair().proved()
        with patch.object(kept_filter, "_equal", lambda *_: True), saying("are in doubt"):
            pair.cell = 1.01 * pair.cell
            pair.results(pair.fast)
            assert pair.meshes() > 0


def check_a_cell_that_needs_a_gradient_gets_it():
    for kind in KINDS:
        pair = Pair(kind).proved()
        pair.cell.requires_grad_()
        with saying("the cell needs a gradient"):
            assert [pair.meshes(), pair.meshes()] == [1, 1]
        pair.cell = pair.cell.detach()
        assert pair.meshes() == 0


def check_a_potential_that_trains_gets_its_gradients():
    pair = Pair(potential=trainable)
    with torch.no_grad():
        pair.proved().both(lambda x: x.potential.weights.add_(0.3))
        assert [pair.meshes(), pair.meshes()] == [1, 0]
    with saying("the potential needs a gradient"):
        assert [pair.meshes(), pair.meshes()] == [1, 1]
    pair.both(lambda x: x.requires_grad_(False))
    pair.proved()


def check_inference_mode_leaves_nothing_that_autograd_refuses():
    pair = Pair()
    for lines in (["inference mode"], []):
        with saying(*lines), torch.inference_mode():
            assert pair.meshes() == 1
        with saying(KEEPS) if lines else nullcontext():
            pair.meshes()
    assert pair.meshes() == 0


def check_transforms_and_hooks_get_the_package():
    pair = Pair().proved()
    charges, cell, *others = (x.detach() for x in pair.arguments())
    with saying("torch.func"):
        slopes = [
            torch.func.jvp(lambda cell, x=x: x(charges, cell, *others), (cell,), (cell,))[1]
            for x in (pair.fast, pair.plain)
        ]
    torch.testing.assert_close(*slopes)
    pair.both(lambda x: x.register_forward_hook(lambda _, inputs, output: 2 * output))
    with saying("hooks"):
        assert pair.meshes() == 1


def check_a_copy_a_pickle_and_a_script_are_plain():
    pair = Pair(torchpme.PMECalculator).proved()
    with torch.no_grad():  # torch-pme cannot be copied while it holds its last call's graph
        pair.meshes()
    pickled = pickle.dumps(pair.fast)
    assert b"forcebench" not in pickled
    for plain in (copy.copy(pair.fast), copy.deepcopy(pair.fast), pickle.loads(pickled)):
        assert [pair.meshes(plain), pair.meshes(plain)] == [1, 1]
    torch.jit.save(torch.jit.script(pair.fast), saved := io.BytesIO())
    pair.meshes(torch.jit.load(io.BytesIO(saved.getvalue())))


def check_a_model_that_holds_one_is_served():
    pair = Pair()
    holder = accelerate(nn.ModuleDict({"long_range": copy.deepcopy(pair.plain)}))
    pair.fast = holder["long_range"]
    pair.proved()


def check_bad_arguments_get_the_package_s_error():
    pair = Pair()
    charges, cell, *others = pair.arguments()
    with saying("until a batch can check it"):
        try:
            pair.fast(charges, cell[:2], *others)
        except ValueError as error:
            assert "`cell` must be a tensor with shape [3, 3]" in str(error)
        else:
            raise AssertionError("a cell of two rows was accepted")
    pair.proved()


def check_each_of_its_potentials_is_known():
    grid = torch.linspace(0.1, 5, 20)
    for potential in (
        lambda: torchpme.InversePowerLawPotential(exponent=2, smearing=1.0),
        lambda: torchpme.SplinePotential(grid, (-grid).exp(), smearing=1.0),
        lambda: torchpme.SplinePotential(grid, 1 / grid, reciprocal=True, smearing=1.0),
    ):
        Pair(torchpme.PMECalculator, potential).proved()


def check_a_subclass_of_the_filter_keeps_its_own_code():
    class Scaled(kspace_filter.KSpaceFilter):
        def update(self, cell=None, ns_mesh=None):
            super().update(cell, ns_mesh)
            self.scale = self.cell[0, 0].item()

        def forward(self, mesh):
            return self.scale * super().forward(mesh)

    pair, ones = Pair(), torch.ones(3, dtype=torch.long)
    pair.both(lambda x: setattr(x, "kspace_filter", Scaled(pair.cell, ones, x.potential)))
    with saying("Scaled is not a class"):
        assert pair.meshes() and pair.meshes() == 1


def check_a_subclass_of_the_potential_keeps_its_own_code():
    class Noisy(torchpme.CoulombPotential):
        def kernel_from_k_sq(self, k_sq):
            return super().kernel_from_k_sq(k_sq) * torch.rand(())

    pair, results = Pair(potential=lambda: Noisy(smearing=1.0)), []
    with saying("Noisy is not a class"):
        for calculator in (pair.fast, pair.plain):
            torch.manual_seed(1)
            results.append(pair.results(calculator))
    assert_equal(*results)


if __name__ == "__main__":
    main(globals())
