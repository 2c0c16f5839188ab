import numpy as np
import pytest

from forcebench.analysis.axes import lines_along, values_of
from forcebench.analysis.figures.against import against
from forcebench.analysis.tables import cell_table
from forcebench.cli import main
from forcebench.records import to_frame, write_json


@pytest.fixture
def sweep(processes, record):
    records = [record("compile", sizes={"channels": 128}, status="out_of_memory", seconds=[])]
    for strategy, channels in (("eager", 128), ("eager", 8), ("eager", 16), ("compile", 16)):
        times = [channels * factor for factor in (0.9, 1.0, 1.3)]
        records += processes(strategy, times, sizes={"channels": channels, "sel": [4, 8]})
    records[0]["config"]["model"]["sel"] = [4, 8]
    return records


@pytest.fixture
def folder(tmp_path, sweep, record):
    for number, one in enumerate([*sweep, record(model="pme")]):
        write_json(tmp_path / f"records/{number}.json", one)
    return tmp_path


def drawn(records, key):
    cells = cell_table(records)
    return against(lines_along(cells.assign(x=values_of(cells, key)), key), key, "time").axes[1]


def test_a_row_for_each_cell_and_a_column_for_each_key(folder):
    frame = to_frame(str(folder))
    assert len(frame) == 6 and set(frame["model"]) == {"mace", "pme"}
    eager = frame.query("strategy == 'eager' and model == 'mace'").sort_values("model.channels")
    assert eager[["model.channels", "seconds"]].to_numpy().tolist() == [
        [8, 8],
        [16, 16],
        [128, 128],
    ]
    assert str(eager["model.channels"].iloc[0]) == "8"
    assert frame.groupby("model.sel").size().to_dict() == {(4, 8): 5}
    assert frame["errors.forces"].eq(1e-6).all()


def test_numbers_sort_as_numbers_with_intervals_and_failures(sweep):
    axes = drawn(sweep, "model.channels")
    lines = {line.get_label(): line.get_xydata() for line in axes.lines}
    assert lines["eager"].tolist() == [[8, 8e3], [16, 16e3], [128, 128e3]]
    assert np.isnan(lines["compile"][1, 1])
    assert [(text.get_text(), text.xy[0]) for text in axes.figure.axes[0].texts] == [
        ("out of memory", 128)
    ]
    ranges = [one.tolist() for drawing in axes.collections for one in drawing.get_segments()]
    assert [[8, 7200], [8, 10400]] in ranges
    versions = [
        r | {"environment": r["environment"] | {"torch": v}}
        for r in sweep[1:2]
        for v in ("2.10", "2.9")
    ]
    assert [x.get_text() for x in drawn(versions, "torch").get_xticklabels()] == ["2.9", "2.10"]


@pytest.mark.parametrize(
    ("other", "named"),
    [
        ({"environment": {"code": "b" * 32}}, "code bbbbbbbb"),
        ({"environment": {"machine": "laptop"}}, "machine laptop"),
        ({"environment": {"checkpoint": "c" * 64}}, "checkpoint cccccccc"),
        ({"environment": {"workload": "edited"}}, "workload edited"),
        ({"config": {"threads": 1}}, "threads 1"),
        ({"sizes": {"layers": 3}}, "layers=3"),
        ({"atoms": 24}, "atoms=24"),
    ],
)
def test_what_differs_in_more_than_the_key_is_another_line(record, other, named):
    records = [record(sizes={"channels": n}) for n in (8, 16)]
    records.append(record(**other | {"sizes": {"channels": 32, **other.get("sizes", {})}}))
    lines = lines_along(cell_table(records), "model.channels")
    assert sorted((len(rows), named in name) for name, rows in lines.items()) == [
        (1, True),
        (2, False),
    ]


def test_a_key_s_own_consequences_part_no_line(record):
    sizes = cell_table([record(atoms=n, system=s) for n in (6, 12) for s in ("water", "crystal")])
    for key in ("system.atoms", "atoms"):
        assert sorted(lines_along(sizes, key)) == ["crystal", "water"]
    seeds = [record(config={"seed": n}, environment={"workload": str(n)}) for n in (0, 1)]
    assert len(lines_along(cell_table(seeds), "seed")) == 1
    threads = [record(config={"threads": n}) for n in (1, 2)]
    assert len(lines_along(cell_table(threads), "threads")) == 1


def test_the_command(folder, capsys):
    def plot(key, name, *more):
        status = main(["plot", str(folder), "--x", key, "--out", str(folder / name), *more])
        return status, "".join(capsys.readouterr())

    for name, start in (("a.pdf", b"%PDF"), ("new/a.png", b"\x89PNG"), ("a.svg", b"<?xml")):
        status, said = plot("model.channels", name, "--y", "memory")
        assert status == 0 and (folder / name).read_bytes().startswith(start)
        assert "5 cells in 2 lines" in said and "1 cell without model.channels" in said
    assert "2 cells in 1 line" in plot("strategy", "a.svg", "model.channels=16")[1]
    for arguments, message in (
        (("model.chanels", "b.svg"), "did you mean model.channels?); choose from model, strategy"),
        (("threads", "b.jpeg"), ".pdf, .svg, .png"),
        (("threads", "b.svg", "task=trian"), "choose from forces"),
    ):
        status, said = plot(*arguments)
        assert status == 2 and message in said
    assert not list(folder.glob("b.*"))
