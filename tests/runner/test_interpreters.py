import subprocess
import sys
import venv

import pytest

from forcebench.errors import Unavailable
from forcebench.records import read_records
from forcebench.runner.cells import plan
from forcebench.runner.interpreters import find_python, installed, worker_environment


def test_a_bare_interpreter_sees_this_source_and_nothing_else(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    config = plan([{"python": str(tmp_path / "bare/bin/python")}])[0].config
    python = find_python(config)
    environment = worker_environment(python, config, tmp_path)
    script = (
        "import forcebench.records, forcebench.models; from importlib.util import find_spec;"
        "print([name for name in ('numpy', 'hydra', 'models') if find_spec(name)])"
    )
    assert subprocess.check_output([python, "-c", script], env=environment, text=True) == "[]\n"
    with pytest.raises(Unavailable, match="has no torch"):
        installed(python, environment)


def test_threads_and_the_allocator_reach_the_worker(worker, monkeypatch):
    monkeypatch.setenv("MALLOC_MMAP_MAX_", "7")
    worker.run("-m", "allocator=warm,stock", "threads=3")
    warm, stock = (call["env"] for call in worker.calls)
    assert (warm["MALLOC_MMAP_MAX_"], warm["OMP_NUM_THREADS"]) == ("0", "3")
    assert not [name for name in stock if name.startswith("MALLOC_")]


def test_a_peer_that_is_not_built_is_unavailable_and_no_surprise(worker, monkeypatch):
    monkeypatch.setenv("FORCEBENCH_PEERS", str(worker.folder))
    assert worker.run("model=upstream_mace", "python=null") == 0
    (record,) = read_records(worker.out)
    assert record["status"] == "unavailable"
    assert "make peers" in record["reason"]


def test_a_package_that_is_installed_here_needs_no_peer(tmp_path, monkeypatch):
    monkeypatch.setenv("FORCEBENCH_PEERS", str(tmp_path))
    (tmp_path / "mace.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert find_python(plan([{"model": "upstream_mace"}])[0].config) == sys.executable
    with pytest.raises(Unavailable, match="mace_cue"):
        find_python(plan([{"model": "upstream_mace_cue"}])[0].config)


def test_a_missing_interpreter_is_unexpected_and_is_looked_for_again(worker):
    worker.python.rename(worker.folder / "away")
    assert worker.run() == 1
    assert read_records(worker.out)[0]["status"] == "unavailable"
    (worker.folder / "away").rename(worker.python)
    assert worker.run() == 0
    assert [record["status"] for record in read_records(worker.out)] == ["ok"]
