"""torch's private names have one home, and an unknown torch gets a message."""

import re
from pathlib import Path

import pytest
import torch

from forcebench._torch import private_names
from forcebench.errors import Unavailable

ROOT = Path(__file__).parents[2]
PRIVATE = re.compile(
    r"\btorch(\.\w+)*\.(_[a-zA-Z]|experimental)|from torch\S* import .*\b_[a-zA-Z]|aten\._"
    r"|(?<!self)\.(_parameters|_buffers|_modules|_version|_forward\w*hooks)\b"
)


def test_they_occur_nowhere_else():
    paths = [path for folder in ("src", "models") for path in (ROOT / folder).rglob("*.py")]
    found = {path for path in paths if PRIVATE.search(path.read_text())}
    assert {path.parent.name for path in found} == {"_torch"}, found


@pytest.mark.parametrize(("version", "kind"), [("3.1.0", Unavailable), ("2.13.1", AttributeError)])
def test_only_an_untried_torch_is_blamed_for_a_missing_name(monkeypatch, version, kind):
    monkeypatch.setattr(torch, "__version__", version)
    with pytest.raises(kind, match="_no_such_name") as raised, private_names():
        torch._C._no_such_name()
    assert (version in str(raised.value)) == (kind is Unavailable)
