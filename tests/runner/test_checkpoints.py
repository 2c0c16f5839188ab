from pathlib import Path

import numpy as np
import pytest
from ase import Atoms

from forcebench.checkpoints import load_converted, transfer
from forcebench.errors import InputError
from forcebench.integrations.common.plain import PlainCheckpoint
from forcebench.runner.checkpoints import converted
from forcebench.systems import Workload

STORED = Path(__file__).parents[1] / "checkpoints/fixtures/deepmd_small.npz"


def test_every_frame_is_held_to_a_deepmd_checkpoint_s_sel(tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "run_extractor", lambda *_, **__: PlainCheckpoint.load(STORED))

    def convert(structures):
        model = {"family": "deepmd", "trust_checkpoint": False}
        return converted(Path("mine.pt"), model, Workload.from_atoms(structures), tmp_path)

    model = load_converted(convert([Atoms("H")]))
    slots = model.slots[model.elements.index(1)]

    def crowd(neighbours):
        return Atoms([1] * (neighbours + 1), np.linspace([0, 0, 0], [1, 1, 1], neighbours + 1))

    assert convert([crowd(slots)] * 40).exists()
    with pytest.raises(InputError, match=rf"structure 37: .* {slots + 1} H .* allows {slots}"):
        convert([crowd(slots + (index == 37)) for index in range(40)])
