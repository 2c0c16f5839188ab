import platform
import subprocess

import numpy as np
import pytest
import torch
from model_outputs import random_like, relative_error

from forcebench.frozen.table import TERMS, GrowingTable
from forcebench.kernels import build, neighbour_sum_source
from forcebench.kernels.neighbour_sum import Edges, NeighbourSum
from forcebench.kernels.neighbour_sum_source import Plan, Term, generate

RNG = np.random.default_rng(0)
TERMS_OF_PLAN = [
    Term(0, 0, 0, RNG.normal(size=(1, 4, 3))),
    Term(1, 0, 1, RNG.normal(size=(5, 5, 3)) * (RNG.random((5, 5, 1)) < 0.8)),
    Term(1, 1, 0, RNG.normal(size=(5, 1, 2))),
]
PLAN = Plan(TERMS_OF_PLAN, [9, 3], 6, TERMS[torch.float64], 8)
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it names x86's instructions")


def radial(distances, kinds):
    """The second has a kink in its slope, as a switch that starts there has."""
    waves = torch.sin(distances[:, None] * torch.arange(1, 10) + kinds[:, None])
    switched = waves[:, :6] * (1 + (distances[:, None] - 2.3).clamp(min=0) ** 2)
    return [waves[:, None], switched.unflatten(1, (2, 3))]


def by_einsum(x, harmonics, weights, receivers, senders, atoms):
    features = x[senders, :9, None].mT, x[senders, 9:].unflatten(1, (5, 3))
    sums = []
    for term, weight in zip(PLAN.terms, [weights[0][:, 0], *weights[1].unbind(1)], strict=True):
        y = harmonics[:, term.harmonic : term.harmonic + term.coupling.shape[1]]
        coupling = torch.tensor(term.coupling)
        each = torch.einsum("ijk,eic,ej,ec->ekc", coupling, features[term.source], y, weight)
        sums.append(each.new_zeros(atoms, *each.shape[1:]).index_add(0, receivers, each))
    return [torch.cat(sums[:2], 2), sums[2]]


def assert_right(threads):
    """One atom has no edges, and one has more than a run holds."""
    degrees, kinds = torch.tensor([0, 7, 1500, 300, 900, 1, 0]), torch.tensor([[0, 1], [2, 3]])
    receivers, species = torch.repeat_interleave(degrees), torch.arange(11) % 2
    senders, zeros = torch.arange(len(receivers)) * 7 % 11, torch.zeros(len(receivers), 6).double()
    distances = torch.linspace(0.5, 3, len(senders), dtype=torch.float64)
    inputs = [random_like(zeros.new_zeros(11, 24)), random_like(zeros), distances]
    x, harmonics, distances = (each.requires_grad_() for each in inputs)
    kernel, table = NeighbourSum(PLAN), GrowingTable(radial, kinds, 3.0, 15, torch.float64)
    table.covering([1], [0], kernel.lanes)  # so that it has to grow
    edges = Edges(torch.cat([degrees[:1], degrees.cumsum(0)]), senders, species[:7], species)
    weights = radial(distances, kinds[species[receivers], species[senders]])

    def with_gradients(sums):
        return *sums, *torch.autograd.grad(sums, inputs, list(map(random_like, sums)))

    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        found = with_gradients(kernel(*inputs, edges, table.covering([0, 1], [0, 1], kernel.lanes)))
    finally:
        torch.set_num_threads(before)
    expected = with_gradients(by_einsum(x, harmonics, weights, receivers, senders, 7))
    assert max(map(relative_error, found, expected)) < 1e-9


@pytest.mark.parametrize("threads", [1, 3])
def test_sums_and_gradients_equal_plain_pytorchs(threads):
    assert_right(threads)


@on_x86
@pytest.mark.slow
def test_with_narrow_vectors_and_the_passes_for_many_registers(monkeypatch):
    monkeypatch.setenv("FORCEBENCH_CXXFLAGS", "-march=x86-64")
    monkeypatch.setattr(neighbour_sum_source, "_SUMS_IN_16_REGISTERS", 27)
    assert_right(2)


@on_x86
@pytest.mark.slow
@pytest.mark.parametrize("real_bytes", [4, 8])
def test_it_compiles_for_avx512(real_bytes, tmp_path):
    source = generate(Plan(PLAN.terms, PLAN.channels, 6, 7, real_bytes))
    flags = ["-O1", "-std=c++17", "-fopenmp", "-march=skylake-avx512", "-c", "-x", "c++", "-"]
    subprocess.run([*build.compiler(), *flags], input=source, text=True, cwd=tmp_path, check=True)
