"""The headline path: every family trains on its kernels, compiled, as float64 eager does."""

import copy

import pytest
import torch
from model_outputs import ROUNDING, batch_for, random_like
from tiny_models import FAMILIES, tiny_model
from tiny_structures import crystal, other_crystal

from forcebench import prepare
from forcebench.verify.driver import verify

SHALLOW = {"tensornet": {"layers": 1}, "schnet": {"layers": 1}, "mace": {"max_l": 1}}


def step(fast, batch):
    fast.zero_grad()
    outputs = fast(batch)
    targets = random_like(batch.positions.double()).to(batch.positions)
    ((outputs["forces"] - targets).square().mean() + outputs["energy"].mean()).backward()
    gradients = {f"gradients/{name}": x.grad for name, x in fast.named_parameters()}
    return {name: x.detach() for name, x in outputs.items()} | gradients


QUICK = ("mace", "pme", "schnet")


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *((name, torch.float32) for name in QUICK),
        *(
            pytest.param(n, torch.float32, marks=pytest.mark.slow)
            for n in FAMILIES
            if n not in QUICK
        ),
        ("schnet", torch.float64),
        pytest.param("pme", torch.float64, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_one_graph_trains_on_batches_of_changing_size(name, dtype):
    model = tiny_model(name, **SHALLOW.get(name, {})).to(dtype)
    fast, optimiser = (
        prepare(model, "custom_op_compile"),
        torch.optim.Adam(model.parameters(), 1e-2),
    )
    for atoms in (
        [crystal() * (2, 1, 1), other_crystal()],
        [other_crystal(), crystal(), crystal() * (1, 2, 2)],
        [crystal() * 3, other_crystal() * (2, 1, 1)],
    ):
        batch = batch_for(model, atoms).to(dtype)

        def eager(batch, trial):
            plain = prepare(copy.deepcopy(model).to(trial.dtype), "eager")
            return step(plain, batch.to(trial.dtype))

        found = step(fast, batch)
        verdict = verify(name, lambda *_, found=found: found, eager, [batch], dtype)
        errors, limits = verdict.entries, verdict.tolerances
        limits = dict.fromkeys(limits, ROUNDING) if dtype == torch.float64 else limits
        assert all(e <= limits[key.partition("/")[0]] for key, e in errors.items()), errors
        optimiser.step()
    assert fast.compilations == 1
