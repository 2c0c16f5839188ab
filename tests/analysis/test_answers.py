import shlex

import pytest

from forcebench.analysis.answers import answers
from forcebench.analysis.gains import gain_table, leading
from forcebench.analysis.names import readable
from forcebench.analysis.tables import cell_table


def cells_of(records):
    return readable(cell_table(records).assign(suite=""))


def answered(records):
    cells = cells_of(records)
    return {one.choice: one for one in answers(cells, gain_table(cells))}


def test_the_answer_is_the_fastest_that_passed_where_most_strategies_met(processes, record):
    train = {"task": "train"}
    records = processes("eager", [0.9, 1, 1.2], **train)
    built = {"setup_cache": "cold", "setup_seconds": 16.0, "peak_bytes": 2**28}
    records += processes("custom_op", [0.2, 0.25, 0.3], **built, **train)
    records += processes("eager", [2, 2, 2], model="upstream_mace", **train)
    records += [record("compile", 0.01, status="wrong", **train)]
    records += [record("functional", 0.001, atoms=24, **train)]
    [(choice, answer)] = answered(records).items()
    assert choice == ("MACE", "training step", "desk")
    assert answer.facts == {
        "Gain": "4.00× (3.0 to 6.0) over eager\n8.00× (6.7 to 10) over mace-torch",
        "Step": "250 ms",
        "Memory": "268 MB, 0.25× eager's\n1,074 MB in mace-torch",
        "Set-up": "16 s at first, repaid by step 20",
    }
    assert answer.launch.startswith("forcebench launch mace_run_train")
    ours, theirs, report = map(shlex.split, answer.commands.splitlines())
    assert "strategy=custom_op,eager" in ours and "model=upstream_mace" in theirs
    assert (ours[:3], report[:2]) == (["forcebench", "run", "-m"], ["forcebench", "report"])


@pytest.mark.parametrize(
    "cell, line",
    [
        ({"task": "stress"}, 'fast = forcebench.prepare(model, "custom_op", stress=True)'),
        ({"task": "md"}, 'atoms.calc = forcebench.Calculator(model, "custom_op")'),
        ({"task": "hessian"}, 'matrix = forcebench.hessian(model, atoms, "custom_op")'),
        ({"model": "upstream_nequip"}, 'model = forcebench.accelerate(model, "custom_op")'),
    ],
)
def test_the_line_suits_the_task_and_the_model(record, cell, line):
    [answer] = answered([record("custom_op", **cell)]).values()
    assert (answer.lines[""], answer.facts["Gain"]) == (line, "eager was not timed")


def test_unknown_names_stand_as_they_are_and_machines_apart(record):
    odd = {"model": "mine", "task": "relax"}
    elsewhere = record("magic", status="error", environment={"machine": "laptop"}, **odd)
    found = answered([record("magic", **odd), elsewhere])
    assert found["mine", "relax", "desk"].lines[""] == 'fast = forcebench.prepare(model, "magic")'
    assert not found["mine", "relax", "laptop"].lines


def test_a_model_of_other_sizes_than_ours_says_so(record):
    [(model, _, _)] = answered([record(model="upstream_dpa3", sizes={"layers": 2})])
    assert model == "DPA-3 in DeePMD-kit (layers=2)"


def test_each_package_leads_once_by_our_model_or_by_its_own_on_our_kernels(record, processes):
    records = [record("eager", 6, model="upstream_mace"), record("custom_op", 1)]
    records += [record("custom_op", 2, model="upstream_mace")]
    sevennet = {"model": "upstream_sevennet", "system": "crystal"}
    for strategy, seconds in (("eager", 9), ("makers_compile", 8), ("custom_op", 2)):
        records += processes(strategy, [seconds] * 3, **sevennet)
    shown = leading(gain_table(cells_of(records)))
    assert dict(zip(shown["model"], shown["over_best"], strict=True)) == {
        "MACE": 6,
        "SevenNet in sevenn": 4,
    }


def test_the_first_answer_is_for_the_machine_of_the_first_figure(record):
    laptop = {"environment": {"machine": "laptop"}}
    records = [record("eager", 3), record("custom_op", 1)]
    records += [record("eager", 6, model="upstream_mace", **laptop)]
    records += [record("custom_op", 2, **laptop)]
    assert [machine for _, _, machine in answered(records)] == ["laptop", "desk"]


def test_an_approximation_that_met_only_the_package_says_just_that(record):
    [answer] = answered(
        [record("tabulated", 1), record("eager", 6, model="upstream_mace")]
    ).values()
    assert answer.facts["Gain"] == "6.00× over mace-torch"
    assert "It is an approximation." in answer.caveats
    assert answer.facts["Exact"] == "none was timed on this workload"


@pytest.mark.parametrize("strategy", ["tabulated", "auto"])
def test_an_approximation_names_the_fastest_exact_alternative(record, strategy):
    records = [record("eager", 8), record("compile", 4), record("custom_op", 2)]
    [answer] = answered([*records, record(strategy, 1, metrics={"table_pieces": 64})]).values()
    assert answer.facts["Exact"] == "custom_op, 2,000 ms, 4.00× over eager"
    assert answer.lines["Without the approximation:"].endswith('(model, "custom_op")')
    assert f"strategy={strategy},eager,custom_op" in answer.commands


@pytest.mark.parametrize(
    ("rivals", "verdict"),
    [
        ([], "Only the baseline was timed"),
        ([{"status": "wrong"}], "Only `eager` passed"),
        ([{"seconds": 2}], "Nothing timed here beats `eager`"),
        ([{"seconds": [0.5, 0.9, 1.5]}], "`compile` ties with `eager`"),
    ],
)
def test_no_advice_goes_beyond_what_was_compared(record, rivals, verdict):
    [answer] = answered([record(), *(record("compile", **one) for one in rivals)]).values()
    assert answer.verdict == verdict and "repaid" not in answer.facts["Set-up"]


def test_a_simulation_names_the_engine_that_it_was_timed_against(record):
    cell = {"model": "upstream_mace_simulated", "task": "simulation"}
    [answer] = answered([record("auto", 1, **cell), record("symmetrix", 3, **cell)]).values()
    assert answer.facts["Gain"] == "3.00× over Symmetrix-XL"
    assert "Calculator(forcebench.load(" in answer.lines[""]
    [answer] = answered([record("auto", 3, **cell), record("symmetrix", 1, **cell)]).values()
    assert (answer.verdict, answer.lines) == ("Symmetrix-XL is fastest", {})
