import pytest
import torch

from forcebench.verify.driver import verify
from forcebench.verify.probes import RATTLE, few_atoms, with_gradients
from forcebench.verify.verdict import Outcome

POSITIONS = torch.linspace(-1, 1, 12).view(4, 3)


def side(change=lambda forces, weights, trial: forces):
    def run(positions, trial):
        weights = {
            x: torch.ones((), dtype=trial.dtype, requires_grad=True) for x in ("used", "idle")
        }
        forces = weights["used"] * trial.rattled(positions).to(trial.dtype).sin()
        return with_gradients({"forces": change(forces, weights, trial)}, weights)

    return run


def verdict(candidate, reference=None, dtype=torch.float32, probes=(POSITIONS,), **options):
    probes = [x.to(dtype) for x in probes]
    return verify("test", candidate, reference or side(), probes, dtype, **options)


def test_a_gradient_of_zero_is_not_none():
    with_zero = side(lambda forces, weights, _: forces + 0 * weights["idle"])
    assert verdict(with_zero, with_zero).ok and verdict(side()).ok
    assert "of idle: the reference has None" in verdict(with_zero).reason
    assert "of idle: None, unlike the reference" in verdict(side(), with_zero).reason


@pytest.mark.parametrize(
    ("wrong_at", "dtype", "right"),
    [
        ([RATTLE], torch.float32, True),
        ([RATTLE], torch.float64, False),
        ([RATTLE, -RATTLE], torch.float32, False),
        ([RATTLE, RATTLE / 2], torch.float32, False),
    ],
)
def test_a_failure_stands_unless_two_other_rattles_pass_in_float32(wrong_at, dtype, right):
    kinked = side(lambda forces, _, trial: forces * (1 + 0.01 * (trial.rattle in wrong_at)))
    assert verdict(kinked, dtype=dtype).ok == right


@pytest.mark.parametrize(("own", "right", "rounding"), [(0, 0, 0), (1e-4, 1, 1), (1e-2, 0, 1)])
def test_the_limit_follows_the_reference_s_own_error_up_to_the_cap(own, right, rounding):
    def off_by(error):
        return side(lambda x, _, trial: x * (1 + error * (trial.dtype == torch.float32)))

    found = verdict(off_by(max(5e-4, own)), off_by(own))
    assert (found.ok, found.may_be_rounding) == (right, rounding)


def test_every_probe_must_be_right_and_able_to_fail():
    wrong = side(lambda forces, *_: forces * (len(forces) / 4))
    assert verdict(wrong, probes=[POSITIONS, POSITIONS[:2]]).outcome is Outcome.WRONG
    still = side(lambda forces, *_: 0 * forces)
    assert verdict(still, still, needed=["forces"]).outcome is Outcome.CANNOT_TELL
    assert verdict(side(), needed=["stress"]).outcome is Outcome.CANNOT_TELL


def test_the_sides_draw_alike_and_the_process_keeps_its_state():
    def noisy(forces, *_):
        assert torch.equal(torch.get_rng_state(), state) and torch.get_default_dtype() == dtype
        return forces + torch.randint(9, forces.shape)

    state, dtype = torch.get_rng_state(), torch.get_default_dtype()
    assert verdict(side(noisy), side(noisy)).ok
    assert torch.equal(torch.get_rng_state(), state)


def test_the_few_atoms_are_the_innermost_of_the_largest_structures():
    line = torch.arange(20.0)[:, None].expand(20, 3)
    structure = torch.tensor([0] * 3 + [1] + [2] * 20)
    atoms, structures, renumbered = few_atoms(torch.cat([line[:4], line]), structure)
    assert atoms.tolist() == [*range(8, 20), 0, 1, 2] and structures.tolist() == [2, 0]
    assert renumbered.tolist() == [0] * 12 + [1] * 3
