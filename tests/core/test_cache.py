import errno
import logging
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import pytest

from forcebench.compiler.graph import _kept_library
from forcebench.core.cache import cached_file
from forcebench.core.installation import environment_for
from forcebench.kernels import build

CALL = """
import sys, torch
from model_outputs import assert_same_outputs, batch_for
from pair_network import PairNetwork
from tiny_structures import crystal
from forcebench import prepare
batch = batch_for(model := PairNetwork(), crystal())
with torch.no_grad():
    assert_same_outputs(*(prepare(model, way)(batch) for way in ("custom_op_compile", "eager")))
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FORCEBENCH_CACHE", str(tmp_path))
    return tmp_path


def entry(text):
    return cached_file("kind/entry", lambda to: to.write_text(text))


@pytest.mark.parametrize("damaged", ["", "fir", "firsT"])
def test_a_damaged_entry_is_written_again(cache, damaged):
    path = entry("first")
    assert entry("second").read_text() == "first"
    path.write_text(damaged)
    assert entry("third").read_text() == "third"


def test_a_read_only_cache_is_read_and_passed_over(cache, monkeypatch, caplog):
    kept = entry("kept")
    # Root may write anywhere, so modes would not do.
    monkeypatch.setattr(os, "access", lambda path, mode: not Path(path).is_relative_to(cache))
    assert entry("again") == kept
    with caplog.at_level(logging.WARNING):
        new = cached_file("kind/new", lambda to: to.write_text("new"))
    assert new.read_text() == "new" and not new.is_relative_to(cache)
    assert f"cannot write to {cache}" in caplog.text


@pytest.mark.slow
def test_a_process_survives_libraries_and_graphs_that_are_cut_short(cache):
    toys = str(Path(__file__).parents[1] / "toys")
    variables = os.environ | {"PYTHONPATH": toys, "TORCHINDUCTOR_CACHE_DIR": str(cache / "other")}
    subprocess.run([sys.executable, "-c", CALL], env=variables, check=True)
    built = [*cache.glob("kernels/*.so"), *cache.glob("graphs/*.so"), *cache.glob("graphs/*.pt")]
    assert len({(path.parent, path.suffix) for path in built}) == 3
    for path in built:
        os.truncate(path, path.stat().st_size // 2)
    subprocess.run([sys.executable, "-c", CALL], env=variables, check=True)


def test_a_cache_without_locks_is_filled_and_inductor_works_elsewhere(cache, monkeypatch):
    monkeypatch.setattr("filelock.FileLock.acquire", Mock(side_effect=OSError(errno.ENOLCK, "no")))
    assert entry("built").read_text() == "built"
    variables = environment_for(sys.executable, 1, Path("/scratch"))
    assert variables["TORCHINDUCTOR_CACHE_DIR"].startswith("/scratch/")


def test_a_graphs_library_is_for_the_processor_whatever_our_flags_say(cache, monkeypatch):
    monkeypatch.setenv("FORCEBENCH_CXXFLAGS", "-O1")
    for node in ("1", "2"):
        monkeypatch.setattr(build, "_NATIVE", f"-DNODE={node}")
        assert _kept_library("a loop", partial(Path.write_text, data=node)).read_text() == node
