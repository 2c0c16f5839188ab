import sys

from forcebench import integrations

DECLARATION = """
from forcebench.integrations import Package

PACKAGE = Package(name="mypot", tried="1.2.0", peer="mine", module="mypot", classes=("Potential",))
"""


def test_a_new_folder_needs_no_edit_elsewhere(tmp_path, monkeypatch):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/__init__.py").write_text(DECLARATION)
    monkeypatch.setattr(integrations, "__path__", [*integrations.__path__, str(tmp_path)])
    found = integrations._discovered()
    del sys.modules["forcebench.integrations.mine"], integrations.mine
    assert found.pop("mine").name == "mypot" and found == integrations.PACKAGES
