from itertools import product

import pytest

from forcebench.errors import InputError
from forcebench.runner.catalog import options
from forcebench.runner.cells import plan
from forcebench.runner.jobs import validate
from forcebench.runner.overrides import parse_jobs
from forcebench.runner.suites import GROUPS, expand_suite


def cells(command):
    words = command.split()
    return plan(parse_jobs([word for word in words if word != "-m"], "-m" in words))


def test_quick_is_four_models_by_four_strategies_by_two_tasks():
    quick = cells("suite=quick")
    assert sorted(tuple(c.axes[g] for g in ("model", "strategy", "task")) for c in quick) == sorted(
        product(
            ["tensornet_small", "deepmd_small", "mace_small", "pme_small"],
            ["eager", "functional", "compile", "custom_op"],
            ["forces", "train"],
        )
    )
    assert {(c.axes["system"], c.config["system"]["atoms"]) for c in quick} == {("water", 192)}


@pytest.mark.parametrize("group", [*GROUPS, "suite"])
def test_every_shipped_option_is_valid(group):
    for name in options(group):
        needed = {"file": "system.path=a.xyz", "custom": f"model.factory={__file__}:build"}
        planned = cells(f"{group}={name} {needed.get(name, '')}")
        assert len({cell.name for cell in planned}) == len(planned) > 0


def test_a_group_narrows_a_suite_and_other_settings_reach_every_cell():
    narrowed = cells("suite=quick task=train dtype=float64 system.atoms=24")
    assert len(narrowed) == 16
    assert {(c.axes["task"], c.axes["dtype"], c.config["system"]["atoms"]) for c in narrowed} == {
        ("train", "float64", 24)
    }


def test_a_sweep_over_a_suite_skips_the_combinations_that_it_lacks():
    assert len(cells("-m suite=smoke strategy=eager,compile task=forces,train")) == 3


def test_sweeps_take_ranges_lists_and_globs():
    swept = cells("-m model=glob(mace*) seed=range(0,2) system.repeat=[1,1,1],[2,1,1]")
    assert len(swept) == 8
    assert swept[-1].name == "mace_small/eager/forces/water/seed=1/system.repeat=[2,1,1]"


def test_paths_need_no_quotes_and_may_be_interpolated():
    arguments = ["system=file", "system.path=mes données (1).xyz", "out=runs/${model.name}"]
    (cell,) = plan(parse_jobs(arguments))
    assert cell.config["system"]["path"] == "mes données (1).xyz"
    assert cell.config["out"] == "runs/mace_small"


def test_a_checkpoint_replaces_the_presets_sizes():
    (cell,) = cells(f"model=mace model.checkpoint={__file__}")
    assert "channels" not in cell.config["model"]
    assert cell.config["model"]["family"] == "mace"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("+typo=3", "unknown key 'typo'.*threads"),
        ("++model.typo=3", "'typo'.*channels"),
        ("modle.channels=3", "unknown group 'modle'.*strategy"),
        ("model=mase", "did you mean mace.*schnet_small"),
        ("suite=quik", "unknown suite.*smoke"),
        ("suite=quick model=mace", "for suite quick.*mace_small"),
        ("suite=smoke strategy=compile task=train", "no cell with"),
        ("-m model=mace,pmee", "unknown model 'pmee'"),
        ("model=mace,pme", "add -m"),
        ("-m out=a,b", "one folder"),
        ("model._target_=os.getcwd", "unknown key"),
        ("~seed", "not removed"),
        ("quick", "KEY=VALUE"),
        ("out=${nothing}", "cannot resolve"),
        ("dtype=float16", "float32, float64"),
        ("allocator=cold", "warm, stock"),
        ("system.atoms=-3", "above 0, not -3"),
        ("system.atoms=1.5", "whole number"),
        ("threads=true", "whole number"),
        ("time_limit=nan", "above 0"),
        ("memory_limit=0", "above 0"),
        ("resume=1", "true or false"),
        ("system.repeat=[2,2]", "three counts"),
        ("system.repeat=[2,0,2]", "each entry"),
        ("system=file", "needs system.path"),
        ("model=deepmd model.smooth_from=7", "below model.cutoff"),
        ("model=deepmd_small model.axis=33", "cannot exceed"),
        ("model=mace model.hidden_l=4", "cannot exceed"),
        ("model=schnet model.layers=0", "at least 1"),
        ("model=pme model.checkpoint=a.pt", "unknown key"),
        (f"model=mace model.checkpoint={__file__} model.channels=8", "fixes the architecture"),
    ],
)
def test_bad_input_names_its_cause(command, message):
    with pytest.raises(InputError, match=message):
        cells(command)


def test_a_missing_checkpoint_is_refused_before_a_run_and_not_by_the_plan():
    planned = cells("model=mace model.checkpoint=missing.pt")  # so its suite can still be listed
    with pytest.raises(InputError, match=r"no file missing\.pt"):
        validate(planned)


def test_a_list_that_is_empty_by_default_may_be_given_empty():
    (cell,) = cells("task=trainer task.options=[]")
    assert cell.config["task"]["options"] == []


@pytest.mark.parametrize(
    ("blocks", "message"),
    [([], "no blocks"), ([{"axis": {}}], "'axis'"), ([{"axes": {"task": "hvp"}}], "must list")],
)
def test_a_malformed_suite_is_refused(blocks, message):
    with pytest.raises(InputError, match=message):
        expand_suite({"name": "mine", "blocks": blocks})
