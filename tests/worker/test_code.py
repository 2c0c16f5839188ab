import os
import subprocess
import sys
import time
from importlib import import_module

from forcebench.core.installation import linked_source
from forcebench.worker.code import code_hash, own_sources


def test_another_interpreter_finds_the_same_code(tmp_path):
    script = "from forcebench.worker.code import code_hash; print(code_hash())"
    variables = os.environ | {"PYTHONPATH": str(linked_source(tmp_path))}
    printed = subprocess.check_output([sys.executable, "-SPc", script], env=variables, text=True)
    assert printed.strip() == code_hash()


def test_code_that_was_written_after_the_start_equals_no_other():
    assert code_hash(time.time()) == code_hash()
    assert len({code_hash(), code_hash(started=0), code_hash(started=0)}) == 3


def test_a_users_package_is_hashed_whole_and_installed_ones_are_not(tmp_path, monkeypatch):
    (tmp_path / "my_potential").mkdir()
    (tmp_path / "my_potential/__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    import_module("my_potential")
    hashes = set()
    for moment, width in enumerate((8, 16)):
        (layers := tmp_path / "my_potential/layers.py").write_text(f"WIDTH = {width}")
        os.utime(layers, (moment, moment))
        hashes.add((found := own_sources(time.time(), set()))["my_potential"])
    assert len(hashes) == 2
    assert not found.keys() & {"torch", "json", "forcebench", "pluggy"}
    assert "pluggy" in own_sources(time.time(), {"pluggy"})
    assert own_sources(0, set())["my_potential"].startswith("edited")
