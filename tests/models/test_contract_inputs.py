"""What every model accepts, what it refuses, and what it leaves alone."""

import copy
import math
from dataclasses import replace

import pytest
import torch
from model_outputs import ROUNDING, assert_same_outputs, batch_for, evaluate, relative_error
from tiny_models import FAMILIES, MODELS, tiny_model
from tiny_structures import crystal, molecule

from forcebench import prepare
from forcebench.core.batch import TENSOR_FIELDS
from forcebench.errors import InputError, Unsupported

every_model = pytest.mark.parametrize("name", MODELS)
every_family = pytest.mark.parametrize("name", FAMILIES)


@every_model
@pytest.mark.parametrize("elements", [(79,), (92, 1, 26, 8, 55, 17, 3)])
def test_any_set_of_elements_in_any_order(name, elements):
    model, atoms = tiny_model(name, elements), molecule()
    energies = []
    for number in elements:
        atoms.numbers[:] = [number, *(elements * 5)[:5]]
        outputs = evaluate(model, atoms)
        assert outputs["forces"].isfinite().all() and outputs["forces"].any()
        energies.append(outputs["energy"].item())
    assert len(set(energies)) == len(elements)


@every_family
def test_an_unknown_element_is_named(name):
    atoms = molecule()
    atoms.numbers[2] = 7
    with pytest.raises(InputError, match=r"\[7\].*\[1, 6, 8\]"):
        evaluate(tiny_model(name), atoms)


@every_family
@pytest.mark.parametrize("elements", [(), (1, 8, 1), (-1, 8)], ids=str)
def test_bad_elements_are_refused(name, elements):
    with pytest.raises(InputError, match="elements"):
        tiny_model(name, elements)


@every_family
@pytest.mark.parametrize("cutoff", [0.0, -1.0, math.nan, math.inf])
def test_a_bad_cutoff_is_refused(name, cutoff):
    with pytest.raises(InputError, match="cutoff"):
        tiny_model(name, cutoff=cutoff)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("tensornet", {"group": "SU(2)"}, r"SU\(2\).*O\(3\), SO\(3\)"),
        ("tensornet", {"radial_basis": "bessel"}, "bessel.*expnorm, gauss"),
        ("tensornet", {"channels": 0}, "channels"),
        ("tensornet", {"layers": -1}, "layers"),
        ("schnet", {"activation": "relu"}, "relu.*silu"),
        ("schnet", {"channels": 0}, "channels"),
        ("schnet", {"layers": -1}, "layers"),
        ("schnet", {"radial_functions": 0}, "radial_functions"),
        ("deepmd", {"smooth_from": 3.0}, "smooth_from"),
        ("deepmd", {"axis": 7}, "axis"),
        ("deepmd", {"axis": 0}, "axis"),
        ("deepmd", {"embedding": ()}, "embedding"),
        ("deepmd", {"fitting": (5, 0)}, "fitting"),
        ("deepmd", {"slots": (4, 4)}, "slots"),
        ("deepmd", {"slots": (0, 0, 0)}, "slots"),
        ("deepmd", {"fitting_activation": "relu"}, "relu.*tanh"),
        ("dpa3", {"layers": 0}, "layers"),
        ("dpa3", {"angle_cutoff": 9.0}, "angle_cutoff.*at most cutoff"),
        ("dpa3", {"switch_width": 9.0}, "switch_width.*below cutoff"),
        ("dpa3", {"switch": "cosine"}, "cosine.*polynomial, exponential"),
        ("dpa3", {"axis": 4}, "axis.*edge_channels"),
        ("dpa3", {"slots": (4,)}, "slots"),
        ("dpa3", {"activation": "silut:-1"}, "positive threshold"),
        ("dpa3", {"charge_spin": (0.5, 1)}, "charge_spin"),
        ("mace", {"layers": 0}, "layers"),
        ("mace", {"channels": 0}, "channels"),
        ("mace", {"radial_functions": 0}, "radial_functions"),
        ("mace", {"hidden_l": 4}, "hidden_l"),
        ("mace", {"correlation": 0}, "correlation"),
        ("mace", {"correlation": (2, 2, 2)}, "correlation"),
        ("mace", {"residual": (True,)}, "residual"),
        ("mace", {"neighbours": 0.0}, "neighbours"),
        ("mace", {"repulsion": True}, "radii"),
        ("mace", {"agnesi": (1.0, 0.9, 4.5), "radii": (0.3,)}, "radii"),
        ("mace_density", {"agnesi": (1.0, 0.9)}, "agnesi"),
        ("pme", {"nodes": 2}, "nodes"),
        ("pme", {"nodes": 13}, "nodes"),
        ("pme", {"smearing": 0.0}, "smearing"),
        ("pme", {"mesh_spacing": -0.5}, "mesh_spacing"),
    ],
    ids=str,
)
def test_a_bad_argument_is_named(name, changes, message):
    with pytest.raises(InputError, match=message):
        tiny_model(name, **changes)


def test_pme_refuses_a_slab():
    slab = crystal()
    slab.pbc = (True, True, False)
    with pytest.raises(Unsupported, match="slab"):
        evaluate(tiny_model("pme"), slab)


@every_family
def test_a_half_neighbour_list_is_refused(name):
    model = tiny_model(name)
    batch = batch_for(model, molecule())
    half = batch.edges[0] < batch.edges[1]
    with pytest.raises(InputError, match="both directions"):
        model(replace(batch, edges=batch.edges[:, half], shifts=batch.shifts[half]))


@every_model
def test_edge_order_and_memory_layout_do_not_matter(name):
    model, structures = tiny_model(name), [crystal(), molecule()]
    batch = batch_for(model, structures)
    order = torch.randperm(len(batch.shifts), generator=torch.Generator().manual_seed(0))
    shuffled = replace(
        batch,
        positions=batch.positions.T.contiguous().T,
        cell=batch.cell.mT.contiguous().mT,
        edges=batch.edges.T[order].T,
        shifts=batch.shifts[order],
    )
    outputs = prepare(model, "eager", stress=True)(shuffled)
    assert_same_outputs(outputs, evaluate(model, structures))


@every_model
def test_a_training_step_changes_neither_batch_nor_weights(name):
    model = tiny_model(name)
    batch = batch_for(model, [crystal(), molecule()])
    batch.positions[0] -= 2 * batch.cell[0, 0]  # so that wrapping in place would show
    original, weights = copy.deepcopy(batch), copy.deepcopy(model.state_dict())
    outputs = prepare(model, "eager", stress=True)(batch)
    sum(value.square().sum() for value in outputs.values()).backward()
    for field in TENSOR_FIELDS:
        assert torch.equal(getattr(batch, field), getattr(original, field)), field
        assert not getattr(batch, field).requires_grad, field
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)


@every_model
def test_nothing_is_remembered_between_calls(name):
    model, changed = tiny_model(name), tiny_model(name)
    first = evaluate(model, crystal())
    with torch.no_grad():
        for parameter in changed.parameters():
            parameter *= 1.1
    model.load_state_dict(changed.state_dict())
    second = evaluate(model, crystal())
    assert_same_outputs(second, evaluate(changed, crystal()))
    assert relative_error(second["forces"], first["forces"]) > 1e6 * ROUNDING


@every_model
def test_float32_agrees_with_float64(name):
    model = tiny_model(name)
    batch = batch_for(model, [crystal(), molecule()])
    expected = prepare(model, "eager", stress=True)(batch)
    outputs = prepare(copy.deepcopy(model).float(), "eager", stress=True)(batch.to(torch.float32))
    assert {value.dtype for value in outputs.values()} == {torch.float32}
    assert_same_outputs(outputs, expected, 5e-5)
