import getpass
import socket

import pytest

from forcebench.runner.privacy import public_text


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ('File "/opt/env/lib/torch/nn.py", line 3', 'File "nn.py", line 3'),
        ("cannot open /home/ada/work/a.xyz", "cannot open a.xyz"),
        ("cannot write to /home/ada", "cannot write to ~"),
        ("ada@node7.example: adaptive", "USER@HOST: adaptive"),
        ("3 eV/Å, a / b, ../data/a.xyz, https://example.org/a/b", None),
    ],
)
def test_public_text(monkeypatch, text, public):
    monkeypatch.setenv("HOME", "/home/ada")
    monkeypatch.setattr(getpass, "getuser", lambda: "ada")
    monkeypatch.setattr(socket, "gethostname", lambda: "node7.example")
    assert public_text(text) == (public or text)
