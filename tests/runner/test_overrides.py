import os

import pytest

from forcebench.errors import InputError
from forcebench.runner.cells import plan
from forcebench.runner.overrides import parse_jobs


@pytest.mark.parametrize("typed", ["2027_01_02", "2.10", "1e3", "007", "true", "inf", "it's"])
@pytest.mark.parametrize("key", ["out", "machine"])
def test_a_path_or_label_arrives_as_typed(key, typed):
    assert plan(parse_jobs([f"{key}={typed}"]))[0].config[key] == typed


@pytest.mark.parametrize(
    ("typed", "paths"),
    [
        ("~/a.xyz,~/b.xyz", ["~/a.xyz", "~/b.xyz"]),
        ("1_0,2.50,é (1).xyz", ["1_0", "2.50", "é (1).xyz"]),
        ("'a,b.xyz',~/c", ["a,b.xyz", "~/c"]),
        ("${oc.env:A,b}/c,d", ["${oc.env:A,b}/c", "d"]),
        ("choice(a,b)", ["a", "b"]),
    ],
)
def test_a_sweep_lists_paths(typed, paths):
    jobs = parse_jobs([f"system.path={typed}"], multirun=True)
    assert [job["system.path"] for job in jobs] == paths


@pytest.mark.parametrize(
    "sweeps", ["seed=range(0,1000000000)", "seed=range(0,1000) threads=range(1,1000)"]
)
def test_a_sweep_that_could_never_run_is_refused_before_it_is_listed(sweeps):
    with pytest.raises(InputError, match="combinations"):
        parse_jobs(sweeps.split(), multirun=True)


def test_a_name_that_is_not_utf8_is_refused():
    with pytest.raises(InputError, match="not UTF-8"):
        plan(parse_jobs(["system=file", os.fsdecode(b"system.path=caf\xe9.xyz")]))


def test_an_interpreter_in_this_folder_is_not_looked_up_on_the_path(worker):
    assert (worker.run("python=./python"), len(worker.calls)) == (0, 1)
