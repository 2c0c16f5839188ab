import functools
import runpy
import sys

import pytest
import torch
from e3nn import o3
from e3nn.nn import FullyConnectedNet
from torch import nn

from forcebench.errors import Unsupported
from forcebench.integrations import PACKAGES
from forcebench.integrations.common.known import (
    FILES,
    code_digest,
    require_known,
    require_known_tree,
)

RELEASE = """
def square(x):
    return x * x

class Block:
    def forward(self, x):
        return square(x) + 1

class Other:
    def forward(self, x):
        return x
"""


def harmonics():
    return o3.SphericalHarmonics([0, 1], normalize=True)


def test_every_listed_class_has_a_digest_of_the_tried_release():
    rows = [line.split() for path in FILES for line in path.read_text().splitlines()]
    tried = {package.name: package.tried for package in PACKAGES.values()}
    assert rows and {len(row) for row in rows} == {4}
    current = {name for name, _, package, version in rows if tried.get(package, version) == version}
    assert current == {name for name, *_ in rows}


def test_a_subclass_is_unknown_even_if_it_adds_nothing():
    class Mine(o3.SphericalHarmonics):
        pass

    require_known(harmonics())
    with pytest.raises(Unsupported, match="Mine is not a class that forcebench knows"):
        require_known(Mine([0, 1], normalize=True))


def test_a_method_on_the_instance_is_refused():
    module = harmonics()
    module.forward = module.forward
    with pytest.raises(Unsupported, match="the method forward of a SphericalHarmonics"):
        require_known(module)


@pytest.mark.parametrize("name", ["forward", "__call__"])
@pytest.mark.parametrize("make", [harmonics, nn.SiLU])
def test_a_patch_of_the_class_is_refused_also_under_the_original_s_name(make, name, monkeypatch):
    module = make()
    original = getattr(type(module), name)
    patch = functools.wraps(original)(lambda *given: original(*given))
    monkeypatch.setattr(type(module), name, patch)
    with pytest.raises(Unsupported, match="code of"):
        require_known(module)


def test_a_patch_of_a_function_that_the_class_calls_is_refused(monkeypatch):
    module = harmonics()
    monkeypatch.setattr(sys.modules[type(module).__module__], "_spherical_harmonics", torch.sin)
    with pytest.raises(Unsupported, match=r"differs from that of e3nn 0\.4\.4 or e3nn 0\.6"):
        require_known(module)


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("+ 1", "+ 2", {"Block"}),
        ("x * x", "x * x.abs()", {"Block"}),
        ("        return x\n", "        return -x\n", {"Other"}),
        ("    return x * x", "    # Faster than a power.\n\n    return x * x", set()),
    ],
)
def test_a_release_changes_the_digests_of_what_it_touches(tmp_path, old, new, changed):
    def digests(source, file):
        (tmp_path / file).write_text(source)
        names = runpy.run_path(str(tmp_path / file), run_name="package.blocks")
        return {name: code_digest(names[name]) for name in ("Block", "Other")}

    before, after = digests(RELEASE, "before.py"), digests(RELEASE.replace(old, new), "after.py")
    assert {name for name in before if before[name] != after[name]} == changed


def test_a_tree_is_known_if_all_of_it_is_but_for_generated_graphs():
    model = nn.Sequential(o3.Linear("2x0e", "2x0e"), FullyConnectedNet([2, 2, 2], torch.tanh))
    require_known_tree(model, generated="_compiled_main")
    model.append(type("Mine", (nn.Identity,), {})())
    with pytest.raises(Unsupported, match="Mine"):
        require_known_tree(model, generated="_compiled_main")
