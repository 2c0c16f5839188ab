import pytest
from toy_potential import workload

from forcebench.gate.resizing import resized


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("water", {"atoms": 3}),
        ("water", {"atoms": 48}),
        ("water", {"atoms": 24, "structures": 2}),
        ("crystal", {"atoms": 30, "elements": 30}),
        ("molecules", {"structures": 1}),
        ("molecules", {"structures": 9}),
    ],
)
def test_only_the_size_changes(name, keys):
    before = workload(name, **keys)
    after = resized(before)
    assert after.atoms != before.atoms
    assert after.elements == before.elements
    assert (len(after.base) > 1) == (len(before.base) > 1)
    assert {tuple(f.pbc) for f in after.base} == {tuple(f.pbc) for f in before.base}
