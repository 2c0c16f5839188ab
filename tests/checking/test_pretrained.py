"""Trained models that cast to float32 inside, as they come and with a planted fault."""

import json
from pathlib import Path

import pytest
from peer_environments import require

from forcebench.checkpoints.peer import run_in_peer
from forcebench.core.installation import peer_python

pytestmark = pytest.mark.peers
CASES = Path(__file__).parent / "in_peer/pretrained_cases.py"
SECOND_ORDER = {"force_loss_gradients", "parameter_gradients"}


def report_on(model, state, folder):
    require("pretrained")
    done = run_in_peer("pretrained", [str(CASES), model, state], folder, peer_python("pretrained"))
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "report.json").read_text())


def test_sevennet_is_right_to_its_second_derivatives(tmp_path):
    report = report_on("sevennet", "sound", tmp_path)
    assert set(report["checked"]) == {"energy", "forces", "stress", "hvp", *SECOND_ORDER}
    assert report["wrong"] == report["undecided"] == []


def test_chgnet_is_wrong_only_in_the_stress_of_a_left_handed_cell(tmp_path):
    """It divides by a volume that keeps its sign."""
    report = report_on("chgnet", "sound", tmp_path)
    assert [failure[:2] for failure in report["wrong"]] == [["stress", "short left-handed cell"]]
    assert set(report["undecided"]) <= SECOND_ORDER


@pytest.mark.parametrize("model", ["sevennet", "chgnet"])
def test_a_planted_fault_is_found_with_its_line(model, tmp_path):
    wrong = report_on(model, "planted", tmp_path)["wrong"]
    causes = [cause for quantity, _, cause in wrong if quantity == "forces"]
    assert causes and "non-conservative" in causes[0] and CASES.name in causes[0], wrong
