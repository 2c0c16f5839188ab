"""`forcebench.load`. The packages' own files are in `test_transfer.py` and their `cases.py`."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import forcebench
from forcebench.checkpoints import loading
from forcebench.checkpoints.structures import generated
from forcebench.core.declared import first_tensor
from forcebench.core.neighbours import neighbour_list
from forcebench.errors import InputError, Unavailable


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.setenv("FORCEBENCH_PEERS", str(tmp_path / "none"))

    def save(contents, name="mine.pt"):
        torch.save(contents, tmp_path / name)
        return tmp_path / name

    return save


@pytest.mark.parametrize("count", [1, 2, 7, 89])
def test_generated_structures_have_every_element_with_few_neighbours(count):
    elements = list(range(3, 3 + count))
    crystal, molecule = generated(elements, 4.0)
    (receivers, _), shifts = neighbour_list(crystal, 4.0)
    assert sorted(set(crystal.numbers)) == elements and set(molecule.numbers) <= set(elements)
    assert set(np.bincount(receivers, minlength=len(crystal.numbers))) <= {1, 2, 3, 4}
    assert shifts.any() and not molecule.pbc.any()


@pytest.mark.parametrize(
    ("contents", "package"),
    [
        ({"hyper_parameters": {}}, "torchmd-net"),
        ({"hyper_parameters": {"info_dict": {}}}, "nequip"),
        ({"model": {"_extra_state": {"model_params": {}}}}, "deepmd-kit"),
        ({"config": {"num_convolution_layer": 5}}, "sevenn"),
    ],
)
def test_the_contents_and_not_the_name_tell_the_package(saved, contents, package):
    with pytest.raises(Unavailable, match=package):
        forcebench.load(saved(contents))


def test_bad_input_gets_its_cause(saved, tmp_path):
    (tmp_path / "page.model").write_text("<html>")
    for arguments, options, message in [
        (tmp_path / "none.model", {}, "there is no checkpoint file"),
        (tmp_path, {}, "there is no checkpoint file"),
        (tmp_path / "page.model", {}, "not a file that torch.save"),
        (saved({"weight": torch.ones(2)}), {}, "bare weights.*mace-torch's .model"),
        (saved({}, "graph.pb"), {}, "dp convert-backend"),
        (saved({}, "a.nequip.pt2"), {}, "is compiled"),
        (saved({}), {"dtype": torch.float16}, "dtype must be"),
        (torch.nn.Linear(1, 1), {}, "not be a Linear"),
    ]:
        with pytest.raises(InputError, match=message):
            forcebench.load(arguments, **options)


def test_the_model_has_the_files_precision_and_must_equal_upstream(stored, saved, monkeypatch):
    answer, path = stored("schnet_small"), saved({"hyper_parameters": {}})
    answer = replace(answer, settings=answer.settings | {"dtype": "float64"}, gradients={})
    monkeypatch.setattr(loading, "run_extractor", lambda *arguments: answer)
    assert first_tensor(forcebench.load(path)).dtype == torch.float64
    assert first_tensor(forcebench.load(path, dtype=torch.float32)).dtype == torch.float32
    answer.results["forces"] *= 1 + 1e-8
    with pytest.raises(InputError, match="differs from upstream"):
        forcebench.load(path)
