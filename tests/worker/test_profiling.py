import re

import pytest
import torch
import toy_potential
from toy_potential import Toy, job, small_preset

from forcebench.worker.cell import run_job


def profiled(folder, model, task="train", strategy="eager"):
    """The record, and each table of the summary as {row: milliseconds in each column}."""
    request = job(folder, task, strategy={"name": strategy}) | {"profile": str(folder / "profile")}
    request["config"]["model"] = model
    record = run_job(request)
    text = (folder / "profile" / "summary.txt").read_text()
    tables = {}
    for block in re.sub(r"^The step ended.*\n\n", "", text).split("\n\n"):
        heading, *rows = (re.split(r"  +", line.strip()) for line in block.splitlines())
        tables[heading[-1]] = {
            row[-1]: {k: float(x.rstrip("%")) for k, x in zip(heading, row[:-1], strict=False)}
            for row in rows
        }
    return record, tables, text


@pytest.fixture
def own(monkeypatch):
    def own(model):
        monkeypatch.setattr(toy_potential, "Subject", model, raising=False)
        return {"name": "own", "_target_": "toy_potential.Subject"}

    return own


class Heavy(torch.nn.Module):
    """The only one with a Bessel function, in every order of derivative."""

    def forward(self, x):
        return torch.special.i0(x / 4)


def test_every_order_of_derivative_is_charged_to_the_module_that_caused_it(tmp_path, own):
    class WithHeavy(Toy):
        def __init__(self, elements):
            super().__init__()
            self.heavy = Heavy()

        def activation(self, values):
            return self.heavy(values)

    record, tables, _ = profiled(tmp_path, own(WithHeavy))
    phases = ["energy", "forces", "loss gradient"]
    assert set(tables["phase"]) == {*phases, "other"}
    bessel = [row for name, row in tables["kernel"].items() if re.search("i[01]$", name)]
    for phase in phases:
        assert tables["module"]["heavy (Heavy)"][phase] >= sum(row[phase] for row in bessel) > 0
    whole = sum(row["ms"] for row in tables["phase"].values())
    assert 1e3 * sum(record["metrics"].values()) == pytest.approx(2 * whole, abs=0.1)


def test_kernels_have_their_names(tmp_path):
    tables = profiled(tmp_path, small_preset("schnet"), strategy="custom_op")[1]
    kernels = tables["kernel"]
    assert any(
        re.fullmatch(r"interactions\.0\S* \(FilterConvolution\)", x) for x in tables["module"]
    )
    assert any(re.fullmatch(r"forcebench::kernel (d_)+[A-Z]\w+", name) for name in kernels)


@pytest.mark.slow
def test_a_compiled_graph_shows_its_loops(tmp_path, own):
    record, tables, _ = profiled(tmp_path, own(Toy), "forces", "compile")
    assert record["recompilations"] == 0
    assert set(tables["phase"]) == {"energy and forces", "other"}
    assert any(re.match(r"cpp_fused_.*tanh", name) for name in tables["kernel"])


def test_failing_cells_are_profiled_too(tmp_path, own, capsys):
    class Detached(Toy):
        def activation(self, values):
            return values.detach().tanh()

    class Broken(Toy):
        def activation(self, values):
            raise ValueError

    record, tables, _ = profiled(tmp_path, own(Detached))
    assert record["status"] == "wrong" and "loss gradient" in tables["phase"]
    assert "finite_differences: relative error" in capsys.readouterr().out
    record, tables, text = profiled(tmp_path, own(Broken))
    assert (record["status"], record["metrics"]) == ("error", {})
    assert "ended early, in ValueError" in text and "radial (Linear)" in tables["module"]
