import math

import pytest

from forcebench.analysis.scaling import sweeps
from forcebench.analysis.tables import cell_table, winners

DIFFERENCES = {
    "machine": {"environment": {"machine": "laptop"}},
    "workload": {"environment": {"workload": "other"}},
    "torch": {"environment": {"torch": "2.11.0"}},
    "torch build": {"environment": {"torch_build": "def"}},
    "task": {"task": "train"},
    "task setting": {"config": {"task": {"name": "forces", "steps": 3}}},
    "target setting": {"config": {"target": {"name": "cpu", "instruction_set": "avx2"}}},
    "dtype": {"config": {"dtype": "float64"}},
    "threads": {"config": {"threads": 1}},
    "allocator": {"config": {"allocator": "stock"}},
    "code": {"environment": {"code": "other"}},
    "hardware": {"environment": {"hardware": {"cpu": "Another"}}},
    "a field of tomorrow": {"environment": {"governor": "powersave"}},
    "a key of tomorrow": {"config": {"pinned": True}},
    "size": {"sizes": {"channels": 8}},
}


@pytest.mark.parametrize("difference", DIFFERENCES.values(), ids=DIFFERENCES)
def test_unequal_work_is_never_compared_and_reads_differently(record, difference):
    table = cell_table([record("eager", 4), record("compile", 1, **difference)])
    assert table.set_index("strategy")["speedup"].isna().to_dict() == {
        "eager": False,
        "compile": True,
    }
    assert len(winners(table)) == 2
    assert not table.duplicated(["model", "task", "workload"]).any()


def test_each_machine_is_compared_with_its_own_eager(record):
    laptop = {"environment": {"machine": "laptop"}}
    records = [record("eager", 4), record("compile", 1)]
    records += [record("eager", 9, **laptop), record("compile", 3, **laptop)]
    best = winners(cell_table(records))
    assert dict(zip(best["machine"], best["speedup"], strict=True)) == {"desk": 4, "laptop": 3}


@pytest.mark.parametrize("run, commit", [("later", "1111111"), ("first", "2222222")])
def test_only_the_newest_code_counts(processes, run, commit):
    later = {"date": "2026-02-01T00:00:00Z", "commit": commit}
    records = processes("eager", [2], run=run, environment=later)
    [cell] = cell_table(records + processes("eager", [9, 9, 9], status="wrong")).itertuples()
    assert (cell.seconds, cell.processes, cell.status) == (2, 1, "ok")


def test_a_run_resumed_on_unchanged_code_is_one_set(record):
    records = [record(environment={"commit": name, "fingerprint": "same"}) for name in "abc"]
    assert cell_table(records)["processes"].item() == 3


def test_a_killed_process_joins_its_cell(record):
    killed = record(seconds=[], status="timeout", errors={}) | {"atoms": None, "structures": None}
    for field in ("torch", "torch_build", "threads", "allocator", "hardware"):
        del killed["environment"][field]
    [cell] = cell_table([record(), killed]).itertuples()
    assert (cell.status, cell.processes, cell.workload) == ("timeout", 2, "water, 192 atoms")
    assert list(cell_table([killed])["workload"]) == ["water"]


def test_a_package_without_a_checkpoint_is_the_model_of_a_record_without_the_key(record):
    unset = {"checkpoint": None, "trust_checkpoint": False}
    records = [record("eager", 4, model="upstream_mace")]
    records += [record("makers_compile", 2, model="upstream_mace", sizes=unset)]
    [best] = winners(cell_table(records)).itertuples()
    assert (best.model, best.speedup) == ("upstream_mace", 2)


def test_variants_of_a_model_name_what_differs(record):
    records = [record(sizes={"channels": n, "layers": 2}) for n in (32, 64)]
    assert list(cell_table(records)["model"]) == ["mace (channels=32)", "mace (channels=64)"]


@pytest.mark.parametrize(
    ("status", "reason"), [("unavailable", "no compiler"), ("error", "killed by signal 9 (Killed)")]
)
def test_a_later_record_that_measured_nothing_hides_no_measurement(record, status, reason):
    later = {"run": "later", "environment": {"date": "2026-02-01T00:00:00Z"}}
    nothing = record(seconds=[], status=status, reason=reason, **later)
    assert list(cell_table([record(), nothing])["status"]) == ["ok"]
    assert list(cell_table([nothing])["status"]) == [status]


def test_a_copied_record_is_one_process(processes):
    assert cell_table(3 * processes("eager", [1, 1]))["processes"].item() == 2


@pytest.mark.parametrize(
    ("field", "environment"),
    [
        ("checkpoint", lambda x: {"checkpoint": x}),
        ("processor", lambda x: {"processor": x}),
        ("instruction_set", lambda x: {"hardware": {"instruction_set": x}}),
        ("packages.e3nn", lambda x: {"packages": {"e3nn": x}}),
        ("sources.mine", lambda x: {"sources": {"mine": x}}),
        ("variables", lambda x: {"variables": {x: "1"}}),
    ],
)
def test_the_field_that_forbids_a_ratio_is_named(record, field, environment):
    def compiled(other):
        records = [record("eager", 4, environment=environment("a"))]
        return cell_table([*records, record("compile", 1, environment=environment(other))]).iloc[1]

    assert (compiled("a")["speedup"], compiled("a")["unlike"]) == (4, [])
    unlike = compiled("b")
    assert math.isnan(unlike["speedup"])
    assert (unlike["unlike"], f", {field} b" in unlike["workload"]) == ([field], True)


def test_harmless_fields_and_a_package_that_one_side_imports_keep_the_ratio(record):
    other = {"commit": "2222222", "code": "same", "packages": {"triton": "3"}}
    other["hardware"] = {"cpu": "Test CPU", "memory_bytes": 1}
    records = [record("eager", 4, environment={"code": "same"})]
    records += [record("compile", 1, environment=other, config={"min_seconds": 9})]
    assert list(cell_table(records)["speedup"]) == [1, 4]


def test_no_sweep_spans_two_versions_of_the_code(record):
    def sweep(codes):
        sizes = zip((24, 48, 96), codes, strict=True)
        return sweeps(cell_table([record(atoms=n, environment={"code": x}) for n, x in sizes]))

    assert (len(sweep("aaa")), len(sweep("aab"))) == (3, 0)
