from pathlib import Path

import pytest
import torch
from ase import Atoms

from forcebench import Batch, prepare
from forcebench.checkpoints.mapping import to_model
from forcebench.errors import InputError
from forcebench.integrations.common.plain import PlainCheckpoint
from forcebench.integrations.deepmd.slots import has_tie

STORED = Path(__file__).parents[2] / "checkpoints/fixtures/deepmd_small.npz"
FLOW = {"e_rcut": 6.0, "e_rcut_smth": 5.3, "e_sel": 3, "a_rcut": 4.0, "a_rcut_smth": 3.5}
FLOW |= {"a_sel": 2, "smooth_edge_update": True, "use_exp_switch": False}


@pytest.mark.parametrize("last", ["H", "O"])
@pytest.mark.parametrize("strategy", ["eager", "traced"])
def test_an_imported_model_refuses_an_atom_that_drifts_into_a_full_list(strategy, last):
    model = to_model(PlainCheckpoint.load(STORED)).float()
    model.slots = (1,) * len(model.slots)
    places = [[0, 0, 0], [-1, 0, 0], [model.cutoff + 0.1, 0, 0]]
    batch = Batch.from_atoms(Atoms(["H", last, last], places), model.cutoff + 1).indexed(model)
    fast = prepare(model, strategy)
    assert fast(batch)["forces"].isfinite().all()
    closer = batch.moved(batch.positions - torch.tensor([[0, 0, 0], [0, 0, 0], [0.2, 0, 0]]))
    if strategy == "traced":
        assert fast(closer)["forces"].isnan().all()
    else:
        with pytest.raises(InputError, match="more neighbours than the checkpoint's sel"):
            fast(closer)


@pytest.mark.parametrize(
    ("distances", "changes", "expected"),
    [
        ([1, 1, 2, 5], {}, False),
        ([1, 2, 2, 5], {}, True),
        ([1, 4.5, 4.5, 5], {}, False),
        ([1, 2, 5, 5], {}, True),
        ([1, 4], {}, False),
        ([1, 4], {"smooth_edge_update": False}, True),
        ([1, 6], {}, False),
        ([1, 6], {"use_exp_switch": True}, True),
    ],
)
def test_a_tie_counts_only_where_it_changes_the_result(distances, changes, expected):
    both = torch.tensor([*reversed(distances), 2.0], dtype=torch.float64)
    centres = torch.tensor([1] * len(distances) + [0])
    assert bool(has_tie(both, centres, FLOW | changes, 1e-10)) == expected
