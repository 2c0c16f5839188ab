"""What DPA-3 has beyond the contract: angles that come and go, and an activation with a step."""

from itertools import product

import pytest
import torch
from ase import Atoms
from model_outputs import batch_for
from tiny_models import tiny_model
from tiny_structures import crystal

from forcebench import export
from forcebench.errors import InputError
from forcebench.models.dpa3.selection import ranks, select_angles
from forcebench.models.layers.activations import Activation


def selected(room):
    """Edges of five atoms, one of which has none. As in the model, the last is not real."""
    generator = torch.Generator().manual_seed(0)
    centre = torch.randint(4, (30,), generator=generator)
    distances = torch.cat([torch.rand(29, generator=generator), torch.tensor([9.0])])
    is_arm = distances < 0.6
    arms = is_arm.nonzero()[:, 0].tolist()
    expected = [(a, b) for a, b in product(arms, arms) if centre[a] == centre[b]]
    room = room and (len(arms) + 1 + room[0], len(expected) + room[1])
    return select_angles(is_arm, ranks(distances, centre, 5), centre, 5, room), expected


@pytest.mark.parametrize("spare", [None, (0, 0), (7, 50)])
def test_the_angles_are_all_ordered_pairs_of_an_atoms_short_edges(spare):
    angles, expected = selected(spare)
    pairs = torch.stack([angles.edge[angles.receiver], angles.edge[angles.sender]], 1).tolist()
    assert angles.fit
    assert sorted(tuple(pair) for pair in pairs if pair != [29, 29]) == expected


@pytest.mark.parametrize("spare", [(-1, 0), (0, -1)])
def test_lists_that_are_one_too_short_are_noticed(spare):
    assert not selected(spare)[0].fit


def test_angles_follow_the_atoms_on_a_kept_list():
    model = tiny_model("dpa3")
    near, far = (Atoms("OHH", [[0, 0, 0], [1, 0, 0], [0, y, 0]]) for y in (1.5, 2.7))
    kept, new = batch_for(model, far).indexed(model), batch_for(model, near)
    torch.testing.assert_close(model(kept.moved(new.positions)), model(new), rtol=1e-13, atol=0)


def test_an_export_without_room_for_the_angles_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"exported_neighbours is \d+ or more, not 1"):
        export(tiny_model("dpa3", exported_neighbours=1), crystal(), tmp_path / "graph.py")


def test_siluts_kernel_takes_the_right_side_next_to_the_threshold():
    """In float32, where the step's own derivative would overflow. The curvature jumps there."""
    activation, threshold = Activation("silut:3"), torch.tensor(3.0)
    beside = [threshold.nextafter(torch.tensor(end)) for end in (0.0, 9.0)]
    x = torch.tensor([[-80, -1, 0, *beside, threshold, 5, 80]], requires_grad=True)

    def derivatives(function):
        found = [function(x)]
        for _ in range(2):
            found += torch.autograd.grad(found[-1].sum(), x, create_graph=True)
        return found

    torch.testing.assert_close(derivatives(activation.native), derivatives(activation.plain))
