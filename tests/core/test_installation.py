import os
import subprocess
import sys

from forcebench.core.installation import environment_for, linked_source


def test_another_interpreter_sees_the_source_of_every_subpackage(tmp_path):
    code = "from forcebench.core.installation import *; print(package_folder(), *source_of(''))"
    command = [sys.executable, "-X", "utf8", "-c", code]
    done = subprocess.run(command, cwd=linked_source(tmp_path), capture_output=True, check=True)
    assert done.stdout.startswith(bytes(tmp_path))
    assert b"class Gate:" in done.stdout


def test_another_interpreter_keeps_the_users_path_behind_our_source(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "wheels")
    paths = environment_for("other/python", 1, tmp_path)["PYTHONPATH"].split(os.pathsep)
    assert paths == [str(linked_source(tmp_path)), "wheels"]
