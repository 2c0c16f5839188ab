"""The tabulated strategies, against eager autograd in float64."""

import copy
import pickle
from functools import partial

import pytest
import torch
from ase import Atoms
from tiny_models import CUTOFF, tiny_model
from tiny_structures import crystal, molecule
from torch import nn
from torch.utils.checkpoint import checkpoint
from toy_potential import job, small_preset, workload

from forcebench import Batch, check, prepare
from forcebench.errors import Unsupported
from forcebench.kernels.grouped import by_group
from forcebench.models.deepmd import sums
from forcebench.tables import adaptive
from forcebench.tables.fitting import Attempts
from forcebench.verify.tolerances import tolerance
from forcebench.worker.cell import run_job

FAMILIES = ["schnet", "tensornet", "mace", "deepmd"]
VARIANTS = ["schnet_gauss", "tensornet_gauss", "mace_density", "deepmd_two_sided"]


@pytest.fixture
def always_pays(monkeypatch):
    monkeypatch.setattr(adaptive, "_pays", lambda *given: True)


def results(model, fast, batch):
    found = fast(batch)
    weights = {name: x for name, x in model.named_parameters() if x.requires_grad}
    if torch.is_grad_enabled():
        loss = found["forces"].square().sum() + found["energy"].sum()
        gradients = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
        found |= dict(zip(weights, gradients, strict=True))
    return found


def assert_right(model, fast, atoms, skin=0.0):
    dtype = next(model.parameters()).dtype
    batch, exact = Batch.from_atoms(atoms, CUTOFF + skin, dtype), copy.deepcopy(model)
    found = results(model, fast, batch)
    expected = results(exact.double(), prepare(exact, "eager"), batch.to(torch.float64))
    for name, value in expected.items():
        assert (found[name] - value).abs().max() <= tolerance(
            "forces", dtype
        ) * value.abs().max(), name
    return fast._strategy.metrics()


def tabulated(name, strategy="tabulated", **changes):
    model = tiny_model(name, **changes).float()
    return model, prepare(model, strategy)


def trimer(distance):
    return Atoms("HOC", [[0, 0, 0], [distance, 0, 0], [0.3, 1.2, 0.1]])


@pytest.mark.usefixtures("always_pays")
@pytest.mark.parametrize(
    "name", FAMILIES + [pytest.param(name, marks=pytest.mark.slow) for name in VARIANTS]
)
def test_it_is_right_from_the_shortest_distances_to_beyond_the_cutoff(name):
    model, fast = tabulated(name)
    for weight in (x for name, x in model.named_parameters() if ".density." in name):
        weight.data *= 0.1  # in a saturated tanh, eager float32 loses this gradient too
    first = assert_right(model, fast, [crystal(), molecule()], skin=0.5)
    assert first["table_pieces"] > 5
    for distance in (0.05, CUTOFF - 1e-3, CUTOFF):
        last = assert_right(model, fast, trimer(distance), skin=0.5)
    assert last["table_pieces"] > first["table_pieces"]


@pytest.mark.usefixtures("always_pays")
@pytest.mark.parametrize(
    "name", [FAMILIES[0], *(pytest.param(name, marks=pytest.mark.slow) for name in FAMILIES[1:])]
)
@pytest.mark.usefixtures("always_pays")
def test_it_meets_the_limit_of_float64(name):
    fast = prepare(model := tiny_model(name).double(), "tabulated")
    for atoms in ([crystal(), molecule()], trimer(0.3)):
        assert assert_right(model, fast, atoms, skin=0.5)["table_pieces"]


def test_a_table_follows_weights_that_grow_rough():
    model, fast = tabulated("schnet")
    before = assert_right(model, fast, crystal())["table_pieces"]
    model.interactions[0].filter[0].weight.data *= 60
    assert assert_right(model, fast, crystal())["table_pieces"] > before


def test_a_smooth_result_does_not_hide_a_rough_layer_from_the_gradients():
    model, fast = tabulated("schnet", layers=1, neighbour_embedding=False)
    model.interactions[0].filter[0].weight.data *= 60
    nn.init.zeros_(model.interactions[0].filter[2].weight)
    assert_right(model, fast, crystal())


def test_a_kink_is_closed_in_on_and_a_jump_yields_to_the_exact_kernels():
    model, fast = tabulated("schnet")
    hook = model.basis.register_forward_hook(lambda _, r, y: y + (r[0] - 1.3).relu()[:, None] ** 2)
    for distance in (1.29, 1.2999, 1.3001):
        assert_right(model, fast, trimer(distance))
    hook.remove()
    hook = model.basis.register_forward_hook(lambda _, r, y: y + (r[0] > 1.3)[:, None])
    assert assert_right(model, fast, crystal())["table_pieces"] == 0
    assert "too rough for a table near 1.3 Å" in fast._strategy.why_exact()
    hook.remove()
    assert assert_right(model, fast, crystal())["table_pieces"]
    assert fast._strategy.why_exact() is None


def test_a_function_that_is_not_finite_where_no_pair_lies_yields():
    model, fast = tabulated("schnet")
    model.basis.register_forward_hook(lambda _, r, y: y + (r[0] - 0.1).log()[:, None])
    assert_right(model, fast, crystal())
    assert "not finite" in fast._strategy.why_exact()


def test_a_fit_that_keeps_failing_is_tried_ever_more_rarely():
    attempts, tried = Attempts(), []

    def fail(call):
        tried.append(call)
        raise Unsupported("too rough")

    for call in range(1000):
        assert attempts(partial(fail, call)) is None and attempts.why_exact == "too rough"
    assert tried == [0, 1, 3, 7, 15, 31, 63, 127, 255, 511, 768]


@torch.no_grad()
def test_a_kept_table_serves_only_the_model_that_it_was_fitted_to(monkeypatch):
    fits, fitted = [], adaptive.fitted
    model, fast = tabulated("schnet")
    assert_right(model, fast, crystal())
    monkeypatch.setattr(adaptive, "fitted", lambda *given: fits.append(1) or fitted(*given))
    changes = [
        lambda: model.interactions[1].filter[2].weight.data.mul_(3),
        lambda: model.basis.centres.data.add_(0.1),
        lambda: setattr(model.basis, "kind", "gauss"),
        lambda: model.basis.register_forward_hook(lambda _, r, y: 2 * y),
    ]
    for count, change in enumerate(changes, 1):
        change()
        for _ in range(2):
            assert_right(model, fast, crystal())
        assert len(fits) == count


@torch.no_grad()
@pytest.mark.usefixtures("always_pays")
def test_a_kept_table_is_replaced_for_new_elements():
    model, fast = tabulated("deepmd")
    assert assert_right(model, fast, Atoms("H2", [[0, 0, 0], [1, 0, 0]]))["table_kinds"] == 3
    assert assert_right(model, fast, trimer(1.0))["table_kinds"] == 9


@pytest.mark.usefixtures("always_pays")
@pytest.mark.parametrize(
    "strategy", ["tabulated", pytest.param("tabulated_compile", marks=pytest.mark.slow)]
)
def test_deepmd_sums_by_pieces_where_atoms_have_many_neighbours(strategy, monkeypatch):
    monkeypatch.setattr(sums, "_WIDE", 0)
    products = []
    monkeypatch.setattr(sums, "by_group", lambda *x: products.append(x) or by_group(*x))
    fast = prepare(model := tiny_model("deepmd").double(), strategy)
    assert_right(model, fast, molecule())
    assert not products
    without_hydrogen = crystal()
    without_hydrogen.numbers[without_hydrogen.numbers == 1] = 8
    for atoms in ([crystal(), molecule(), crystal()], without_hydrogen):
        assert_right(model, fast, atoms, skin=7.0)
        assert products
        if strategy == "tabulated":
            products.clear()


def test_more_nodes_than_pairs_leave_the_model_exact():
    model, fast = tabulated("deepmd")
    assert assert_right(model, fast, molecule()) == {"table_pieces": 0, "table_kinds": 0}


@pytest.mark.parametrize("layer", [nn.Dropout(0.1), nn.BatchNorm1d(6)])
def test_a_network_that_is_no_function_of_one_distance_yields(layer):
    model, fast = tabulated("schnet")
    assert_right(model, fast, molecule())
    model.interactions[0].filter.append(layer)
    batch, exact, found = (
        Batch.from_atoms(molecule(), CUTOFF, torch.float32),
        copy.deepcopy(model),
        [],
    )
    for one in (fast, prepare(exact, "custom_op")):
        torch.manual_seed(0)
        found.append(one(batch)["forces"])
    assert torch.equal(*found) and "more than one distance" in fast._strategy.why_exact()
    torch.testing.assert_close(model.state_dict(), exact.state_dict())


@pytest.mark.slow
def test_check_finds_it_right():
    assert check(tiny_model("schnet").float(), "tabulated")


def test_nan_in_a_weight_reaches_the_results():
    model, fast = tabulated("schnet")
    model.interactions[0].filter[0].weight.data[0, 0] = torch.nan
    assert fast(Batch.from_atoms(crystal(), CUTOFF, torch.float32))["energy"].isnan().all()


def test_a_lone_atom_and_a_pickle():
    model, fast = tabulated("tensornet")
    assert_right(model, fast, Atoms("H"))
    model, fast = pickle.loads(pickle.dumps((model, fast)))
    assert_right(model, fast, molecule())


def test_what_has_no_table_is_refused():
    with pytest.raises(Unsupported, match="PME has no network of one distance"):
        prepare(tiny_model("pme"), "tabulated")


@pytest.mark.slow
def test_a_finer_table_needs_no_new_graph():
    model, fast = tabulated("schnet", "tabulated_compile", layers=1, neighbour_embedding=False)
    before = assert_right(model, fast, crystal())["table_pieces"]
    model.interactions[0].filter[0].weight.data *= 60
    assert assert_right(model, fast, crystal())["table_pieces"] > before
    assert fast.compilations == 1


@pytest.mark.slow
@pytest.mark.usefixtures("always_pays")
@pytest.mark.parametrize("task", ["stress", "train", "hvp", "hessian"])
@pytest.mark.parametrize("strategy", ["tabulated", "tabulated_compile"])
@pytest.mark.parametrize("family", FAMILIES)
def test_it_passes_the_gate(tmp_path, family, strategy, task):
    cell = job(tmp_path, task, workload("crystal", atoms=12, elements=3), dtype="float32")
    cell["config"] |= {"model": small_preset(family), "strategy": {"name": strategy}}
    record = run_job(cell)
    assert record["status"] == "ok", record["reason"]
    assert record["metrics"]["table_pieces"] > 0


def test_a_checkpoint_runs_the_same_steps_twice():
    model, fast = tabulated("schnet")
    checkpointed = partial(checkpoint, fast, use_reentrant=False)
    checkpointed._strategy = fast._strategy
    assert assert_right(model, checkpointed, trimer(1.0))["table_pieces"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["custom_op", "tabulated"])
def test_a_wide_mace_runs_its_convolution_in_parts(strategy, monkeypatch):
    monkeypatch.setattr("forcebench.models.mace.convolution._SUMS_IN_A_PART", 1)
    model, fast = tabulated("mace", strategy)
    assert len(model.layers[1].widths) == len(model.layers[1].receive) > 1
    assert_right(model, fast, [crystal(), molecule()])
