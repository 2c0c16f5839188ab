import torch
from torch import nn

from forcebench._torch.modules import unregister_aliases


def test_aliases_go_and_a_sequence_keeps_its_shared_activation():
    model = nn.Module()
    model.activation = nn.SiLU()
    model.layers = nn.Sequential(nn.Linear(2, 2), model.activation)
    model.alias = model.layers
    expected = model.layers(values := torch.ones(2))
    unregister_aliases(model)
    assert torch.equal(model.layers(values), expected)
    assert list(model.state_dict()) == ["layers.0.weight", "layers.0.bias"]
    assert model.alias is model.layers
