"""Whatever a model's code does with a tensor that our kernels skip, it sees the plain gradient."""

import io
from copy import deepcopy
from functools import partial

import pytest
import torch
from habits import AFTER, BEFORE, REGIONS, SITES, Potential, cluster

from forcebench.errors import Unsupported
from forcebench.integrations.e3nn.replacement import Replacement
from forcebench.models.equivariant import Convolution
from forcebench.verify.precision import default_dtype

ATOMS = 5


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    with default_dtype(torch.float64):
        return Potential()


@pytest.fixture(scope="module")
def fast(model):
    """With no check that could send a call back to the plain model."""
    replacement = Replacement(model)
    return lambda *args, **kwargs: replacement(model, *args, **kwargs)


@pytest.fixture
def rows(monkeypatch):
    """Of each convolution's result: the atoms if the sum was fused, and else the edges."""
    seen, on_blocks = [], Convolution.on_blocks
    monkeypatch.setattr(
        Convolution, "on_blocks", lambda *given: seen.append(given[-1]) or on_blocks(*given)
    )
    return seen


def results(run, model, dtype=torch.float64, **options):
    """With the gradients of the energy and the forces, in the weights and in what is returned."""
    torch.manual_seed(0)
    model.zero_grad()
    with torch.jit.optimized_execution(False):
        outputs = run(*cluster(ATOMS, dtype), **options)
        inner = {name: x for name, x in outputs.items() if name in SITES and x.requires_grad}
        for x in inner.values():
            x.retain_grad()
        (outputs["energy"] + outputs.get("forces", torch.zeros(())).square().sum()).backward()
    return outputs | {
        f"gradient in {k}": x.grad for k, x in (*inner.items(), *model.named_parameters())
    }


def assert_as_plain(fast, model, **options):
    found, expected = results(fast, model, **options), results(model, model, **options)
    assert all(type(x) is torch.Tensor for x in found.values() if x is not None)
    torch.testing.assert_close(
        found, expected, rtol=1e-9, atol=1e-10, msg=f"{options}: {{}}".format
    )


@pytest.mark.parametrize("habit", [*BEFORE, *AFTER])
def test_a_habit_at_each_place(habit, fast, model):
    compared = 0
    for site in SITES:
        options = {"sites": {site: habit}, "total": "scatter_add_"}
        try:
            results(model, model, **options)
        except RuntimeError:  # as for a change in place of a tensor that autograd has saved
            continue
        assert_as_plain(fast, model, **options)
        compared += 1
    assert compared >= 3


@pytest.mark.parametrize("region", REGIONS)
def test_a_layer_in_a_region(region, fast, model):
    assert_as_plain(fast, model, region=region, forces=region != "reentrant checkpoint")


@pytest.mark.parametrize("site", ["attributes", "gathered", "weights", "messages", "features"])
def test_the_forces_are_differentiated_in_a_returned_tensor(site, fast, model):
    def slope(run):
        outputs = run(*cluster(ATOMS, torch.float64), {site: "returned"})
        loss = outputs["forces"].square().sum() + outputs["energy"].square()
        return torch.autograd.grad(loss, outputs[site])

    torch.testing.assert_close(slope(fast), slope(model), rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("site", ["attributes", "messages"])
def test_rows_of_a_hessian_at_once(site, fast, model):
    def hessians(run):
        positions, *others = cluster(ATOMS, torch.float64)
        outputs = run(positions, *others, {site: "returned"})
        rows = torch.eye(3 * ATOMS).double().view(-1, ATOMS, 3)[:2]
        slope = partial(torch.autograd.grad, outputs["forces"], [positions, outputs[site]])
        slope = partial(slope, retain_graph=True)
        return slope(rows, is_grads_batched=True), torch.vmap(slope)(rows)

    torch.testing.assert_close(hessians(fast), hessians(model), rtol=1e-9, atol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("site", ["gathered", "messages"])
def test_a_compiled_function_reads_it(site, fast, model, monkeypatch):
    monkeypatch.setitem(BEFORE, "compiled", torch.compile(lambda x: (2 * x).sin()))
    assert_as_plain(fast, model, sites={site: "compiled"}, forces=False)


@pytest.mark.parametrize("habit", ["returned", "hooked later", "read", "changed through a view"])
def test_under_the_profiler(habit, fast, model, rows):
    """It holds on to each op's inputs, which then cannot become other tensors."""
    options = {"sites": dict.fromkeys(("sums", "own", "mixed"), habit), "total": "scatter_add_"}
    with torch.profiler.profile(record_shapes=True):
        found = results(fast, model, **options)
    assert rows == [ATOMS, ATOMS]
    torch.testing.assert_close(found, results(model, model, **options), rtol=1e-9, atol=1e-10)


def test_code_that_bypasses_torch_gets_no_address(fast, monkeypatch):
    def address(x):
        with torch._C.DisableTorchFunction():
            return x.data_ptr()

    monkeypatch.setitem(BEFORE, "in an extension", address)
    with pytest.raises(RuntimeError, match="Cannot access data pointer"):
        fast(*cluster(ATOMS, torch.float64), {"gathered": "in an extension"})


def test_a_hook_outlives_its_tensor(fast, model):
    def gradient(run):
        outputs = run(*cluster(ATOMS, torch.float64), {"messages": "returned"}, forces=False)
        outputs.pop("messages").register_hook(lambda gradient: 3 * gradient)
        return torch.autograd.grad(outputs["energy"], model.embedding.weight)

    torch.testing.assert_close(gradient(fast), gradient(model))


@pytest.mark.parametrize("site", ["attributes", "basis", "sums", "features"])
def test_messages_are_never_formed_for_the_sake_of_another_tensor(site, fast, model, rows):
    assert_as_plain(fast, model, sites={site: "returned"})
    assert rows == [ATOMS, ATOMS]


def test_a_tensor_that_a_table_skips_has_its_gradient_or_says_why_not(model):
    model, sites = deepcopy(model).float(), {"basis": "returned"}
    replacement = Replacement(model, tabulated=True)

    def fast(*args, **kwargs):
        return replacement(model, *args, **kwargs)

    found, expected = (
        results(run, model, torch.float32, sites=sites, forces=False) for run in (fast, model)
    )
    assert len(replacement.table_pieces()) == 2
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)
    in_region = {"region": "checkpoint", "forces": False}  # its second run reads a skipped tensor
    again = [results(run, model, torch.float32, **in_region) for run in (fast, model)]
    torch.testing.assert_close(*again, rtol=1e-3, atol=1e-4)
    torch.save(found["basis"], saved := io.BytesIO())
    assert b"forcebench" not in saved.getvalue()
    with pytest.raises(Unsupported, match="the forces came from a table"):
        results(fast, model, torch.float32, sites=sites)
