import re
from pathlib import Path

from torch import nn

from forcebench import prepare
from forcebench.core.declared import ModelProtocol, offered, offering


class Indexed(nn.Module):
    def topology(self, batch):
        return {}


def test_the_docs_list_exactly_the_protocol():
    page = (Path(__file__).parents[2] / "docs/conventions.md").read_text(encoding="utf-8")
    table = page.partition("### What a model may offer")[2].partition("\n#")[0]
    members = {name for name in vars(ModelProtocol) if not name.startswith("_")}
    assert set(re.findall(r"(?m)^\| `(\w+)", table)) == members | {*ModelProtocol.__annotations__}


def test_only_a_method_is_an_offer():
    model = nn.Module()
    model.topology, model.radial_functions, model.inner = nn.Identity(), 8, Indexed()
    assert not offered(model, "topology") and not offered(model, "radial_functions")
    assert offering(model, "topology") == [model.inner]


def test_a_prepared_module_offers_what_its_model_does():
    model = Indexed()
    assert offering(prepare(model, "eager"), "topology") == [model]
