"""Against folders, and a server of the test's own on localhost."""

import hashlib
import json
import os
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import ase.io
import pytest

from forcebench.cli import main
from forcebench.runner import fetch

SHARED = os.environ.get("FORCEBENCH_STRUCTURES")


@pytest.fixture(autouse=True)
def served(tmp_path, monkeypatch):
    """The folder that stands for the sources' host."""
    (root := tmp_path / "host").mkdir()
    handler = partial(SimpleHTTPRequestHandler, directory=root)
    monkeypatch.setattr(SimpleHTTPRequestHandler, "log_message", lambda *_: None)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setattr(fetch, "HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield root
        server.shutdown()


def place(served, chosen, file):
    path = served / chosen["repository"] / chosen["commit"] / chosen["path"] / file
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def test_only_a_file_with_its_hash_is_kept_and_none_is_overwritten(
    tmp_path, served, monkeypatch, capsys
):
    def run(*words):
        return main(["fetch", str(tmp_path / "data"), *words]), "".join(capsys.readouterr())

    hashes = {name: hashlib.sha256(name.encode()).hexdigest() for name in ("a", "b")}
    toy = fetch.public_sets()["acac"] | {"files": hashes}
    monkeypatch.setattr(fetch, "public_sets", lambda: {"toy": toy})
    place(served, toy, "a").write_text("a")
    assert "404" in run()[1]
    place(served, toy, "b").write_text("changed")
    status, said = run("toy")
    assert status == 2 and "/b has the SHA-256" in said and "a is there" in said
    assert [path.name for path in (tmp_path / "data/toy").iterdir()] == ["a"]
    place(served, toy, "b").write_text("b")
    assert run()[0] == 0

    (tmp_path / "data/toy/a").write_text("mine")
    assert "move it away" in run()[1] and (tmp_path / "data/toy/a").read_text() == "mine"
    assert "choose from toy" in run("tyo")[1]
    (tmp_path / "data/toy/a").unlink()
    assert "there is no file" in run("--from", str(served))[1]


@pytest.mark.skipif(not SHARED, reason="needs FORCEBENCH_STRUCTURES")
def test_the_real_sets_from_a_folder_and_silicon_from_its_json(tmp_path, served):
    assert main(["fetch", str(tmp_path / "copied"), "--from", SHARED]) == 0
    assert len(ase.io.read(tmp_path / "copied/acac/train_300K.xyz", ":")) == 500

    silicon = fetch.public_sets()["mlearn_si"]
    for file, source in silicon["from_json"].items():
        entries = [
            {
                "structure": {
                    "lattice": {"matrix": atoms.cell.tolist()},
                    "sites": [{"label": x.symbol, "xyz": x.position.tolist()} for x in atoms],
                },
                "group": atoms.info["config_type"],
                "outputs": {
                    "energy": atoms.get_potential_energy(),
                    "forces": atoms.get_forces().tolist(),
                },
            }
            for atoms in ase.io.read(Path(SHARED, "mlearn_si", file), ":")
        ]
        place(served, silicon, source).write_text(json.dumps(entries))
    assert main(["fetch", str(tmp_path / "converted"), "mlearn_si"]) == 0
