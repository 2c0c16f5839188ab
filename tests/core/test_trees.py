from typing import NamedTuple

import torch

from forcebench.core.trees import leaves_of, with_changed


class Pair(NamedTuple):
    first: object
    second: object


def test_it_reaches_into_the_containers_of_a_call_and_keeps_their_types():
    tree = ([1.0, "x"], {"key": Pair(2.0, (3.0,))}, torch.Size([4]))
    assert leaves_of(float, tree) == [1.0, 2.0, 3.0]
    changed = with_changed(float, float.__neg__, tree)
    assert changed == ([-1.0, "x"], {"key": (-2.0, (-3.0,))}, (4,))
    assert type(changed[1]["key"]) is Pair and type(changed[2]) is torch.Size
