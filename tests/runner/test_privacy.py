import getpass
import socket

import pytest

from forcebench.runner.privacy import public_text


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ('File "/opt/env/lib/torch/nn.py", line 3', 'File "nn.py", line 3'),
        ('File "/home/ada/my env/site-packages/torch/nn/a.py"', 'File "torch/nn/a.py"'),
        ("at /usr/lib/python3.11/json/decoder.py:3", "at json/decoder.py:3"),
        ('File "/home/ada/secret plan/run.py"', 'File "run.py"'),
        ("cannot open /home/ada/work/a.xyz", "cannot open a.xyz"),
        ("cannot write to /home/ada", "cannot write to ~"),
        ("ada@node7.example: adaptive", "USER@HOST: adaptive"),
        (
            "g++ a.cpp -I/scratch/lab/include -L/home/ada/secret/lib -isystem/opt/lab/cuda",
            "g++ a.cpp -Iinclude -Llib -isystemcuda",
        ),
        ("F = -dE/dx/2", None),
        ("3 eV/Å, a / b, ../data/a.xyz, https://example.org/a/b", None),
    ],
)
def test_public_text(monkeypatch, text, public):
    monkeypatch.setenv("HOME", "/home/ada")
    monkeypatch.setattr(getpass, "getuser", lambda: "ada")
    monkeypatch.setattr(socket, "gethostname", lambda: "node7.example")
    assert public_text(text) == (public or text)


def test_a_traceback_keeps_the_packages_of_a_checkout(tmp_path):
    package = tmp_path / "private" / "mypot" / "layers"
    package.mkdir(parents=True)
    for folder in (package, package.parent):
        (folder / "__init__.py").touch()
    assert public_text(f'File "{package}/radial.py"') == 'File "mypot/layers/radial.py"'
