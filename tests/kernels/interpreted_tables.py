"""Kernels that read tables, on the GPU's schedules. `test_gpu.py` interprets this file."""

import pytest
import torch
from model_outputs import assert_same_outputs, batch_for, everything
from tiny_models import tiny_model
from tiny_structures import crystal

from forcebench import prepare
from forcebench.tables import adaptive
from forcebench.verify.tolerances import FLOAT32_FLOOR


@pytest.mark.parametrize("name", ["schnet_gauss", "tensornet_gauss", "mace_density", "deepmd"])
def test_tabulated_equals_eager_through_second_order(name, monkeypatch):
    monkeypatch.setattr(adaptive, "_pays", lambda *given: True)
    model = tiny_model(name).float()
    fast, batch = prepare(model, "tabulated"), batch_for(model, crystal()).to(torch.float32)
    found, expected = (everything(way, batch) for way in (fast, prepare(model, "eager")))
    assert fast._strategy.metrics()["table_pieces"]
    assert_same_outputs(found, expected, FLOAT32_FLOOR)
