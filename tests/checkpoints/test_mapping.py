"""Weights back into upstream's tensors, and the options that are refused on the way in."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from forcebench.checkpoints.mapping import to_model, updated_arrays, weight_map
from forcebench.errors import InputError


@torch.no_grad()
def trained(model):
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    return model


def test_trained_weights_survive_the_way_back(stored, learned, float64):
    checkpoint = stored(learned)
    model = trained(to_model(checkpoint, [1, 8]))
    changed = updated_arrays(checkpoint, model, model.elements)
    again = to_model(replace(checkpoint, arrays=checkpoint.arrays | changed), [1, 8])
    torch.testing.assert_close(again.state_dict(), model.state_dict(), rtol=0, atol=1e-13)


@pytest.mark.parametrize(
    "name", ["tensornet_large", "deepmd_two_sides", "dpa3_branches", "mace_mp_0b2"]
)
def test_a_float32_copy_rounds_nothing_that_training_left_alone(stored, name):
    model = to_model(stored(name)).float()
    assert updated_arrays(stored(name), model, model.elements) == {}


def test_elements_that_were_left_out_keep_their_weights(stored, float64):
    checkpoint, name = stored("schnet_small"), "representation_model.embedding.weight"
    changed = updated_arrays(checkpoint, trained(to_model(checkpoint, [1, 8])), [1, 8])
    assert np.flatnonzero((changed[name] != checkpoint.arrays[name]).any(1)).tolist() == [1, 8]


class NoHostData(TorchFunctionMode):
    """What would be copied from the host or waited for, and so break a CUDA graph's capture."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        assert func.__name__ not in ("tensor", "new_tensor", "as_tensor", "item", "__bool__")
        if func.__name__ == "__getitem__":
            indices = args[1] if isinstance(args[1], tuple) else args[1:]
            assert not any(isinstance(index, list) for index in indices)
        return func(*args, **(kwargs or {}))


def test_the_way_in_stays_on_the_device(stored, learned):
    checkpoint = stored(learned)
    elements = to_model(checkpoint, [1, 8]).elements
    tensors = {name: torch.tensor(x, device="meta") for name, x in checkpoint.arrays.items()}
    with NoHostData():
        state = weight_map(checkpoint.family).state(checkpoint.settings, tensors, elements)
    assert all(tensor.is_meta for tensor in state.values())


def test_another_checkpoints_model_is_not_written(stored):
    model = to_model(stored("schnet_large"))
    with pytest.raises(InputError, match="did not come from this checkpoint"):
        updated_arrays(stored("schnet_small"), model, model.elements)


def test_diverged_weights_are_not_written(stored):
    model = to_model(stored("schnet_small"))
    model.embedding.weight.data[0, 0] = torch.nan
    with pytest.raises(InputError, match=r"embedding\.weight holds NaN"):
        updated_arrays(stored("schnet_small"), model, model.elements)


def test_a_change_that_the_file_has_no_place_for_is_refused(stored):
    model = to_model(stored("schnet_small"))  # it has no Atomref prior
    model.head.references.data += 1
    with pytest.raises(InputError, match=r"head\.references has changed"):
        updated_arrays(stored("schnet_small"), model, model.elements)


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        ("tensornet_small", "model", "equivariant-transformer"),
        ("tensornet_small", "output_model", "DipoleMoment"),
        ("tensornet_small", "output_mlp_num_layers", 2),
        ("tensornet_small", "prior_model", ["Atomref", {"ZBL": {}}]),
        ("tensornet_small", "cutoff_lower", 0.5),
        ("tensornet_small", "charge", True),
        ("schnet_small", "model", "tensornet"),
        ("schnet_small", "aggr", "mean"),
        ("schnet_small", "activation", "ssp"),
        ("schnet_small", "reduce_op", "mean"),
        ("schnet_small", "atom_filter", 1),
        ("deepmd_small", "model.descriptor.type", "dpa3"),
        ("deepmd_small", "model.descriptor.exclude_types", [[0, 1]]),
        ("deepmd_small", "model.descriptor.an_option_of_a_later_release", True),
        ("deepmd_small", "model.fitting_net.activation_function", "gelu"),
        ("deepmd_small", "model.fitting_net.numb_fparam", 1),
        ("deepmd_small", "model.fitting_net.atom_ener", [0.0, None, None]),
        ("deepmd_small", "model.use_srtab", "table.txt"),
        ("dpa3_padded", "model.descriptor.repflow.update_style", "res_avg"),
        ("dpa3_padded", "model.descriptor.repflow.an_option_of_a_later_release", True),
        ("dpa3_padded", "model.descriptor.env_protection", 0.01),
        ("dpa3_padded", "model.descriptor.activation_function", "gelu"),
        ("dpa3_padded", "model.descriptor.add_chg_spin_ebd", True),  # without a default
        ("dpa3_padded", "model.fitting_net.numb_aparam", 1),
    ],
)
def test_an_option_that_we_lack_is_refused_by_name(stored, name, option, value):
    checkpoint = stored(name)
    *sections, key = option.split(".")
    settings = checkpoint.settings
    for section in sections:
        settings = settings[section]
    settings[key] = value
    with pytest.raises(InputError, match=f"{option.removeprefix('model.')}.*not implemented"):
        to_model(checkpoint)


@pytest.mark.parametrize("name", ["tensornet_small", "deepmd_small", "dpa3_padded", "mace_mp_0b"])
def test_an_element_without_weights_is_named(stored, name):
    with pytest.raises(InputError, match=r"no weights for atomic numbers \[26\]"):
        to_model(stored(name), [1, 26])
