from matplotlib.colors import to_hex

from forcebench.analysis.figures import charts, write_charts
from forcebench.analysis.figures.style import look
from forcebench.analysis.tables import cell_table


def test_titles_state_what_the_records_show(record, tmp_path):
    records = [record("eager", n / 24, atoms=n) for n in (24, 192, 1536, 6144)]
    records += [
        record("eager", 1, model="upstream_mace"),
        record("custom_op", 2, peak_bytes=2**29),
        record("compile", 0.01, status="wrong", errors={"forces": None}),
    ]
    drawn = write_charts(charts(cell_table(records)), tmp_path)
    assert {file: chart.title for file, chart in drawn.items()} == {
        "tradeoff.svg": "The largest speed-up, 4.00×, has an error of 1e-06; "
        "the largest error is 1e-06",
        "upstream-forces.svg": "forces: ours runs at 0.50× the speed of upstream's fastest: "
        "0 won, 0 tied, 1 lost",
        "speedup-forces.svg": "forces: the largest speed-up over eager is 4.00×, "
        "for mace with custom_op",
        "memory-forces.svg": "forces: peak memory falls as low as 0.50× eager's, "
        "for mace with custom_op",
        "status.svg": "Passed the gate: 6 of 7 cells; 1 not as declared",
        "accuracy.svg": "Over tolerance: 1 of 7 checked cells",
        "scaling-atoms-forces.svg": "forces: time grows as atoms to the power 1.0; "
        "in the shaded range, time per atom varies by at most 1.00×",
    }
    assert {file.name for file in tmp_path.iterdir()} == set(drawn)

    [axes] = drawn["speedup-forces.svg"].figure.axes
    [bar] = axes.patches
    assert bar.get_x() + bar.get_width() == 4
    assert to_hex(bar.get_facecolor()) == look("custom_op")[0]
    assert "✗ wrong" in [text.get_text() for text in axes.texts]


def test_figures_without_support_are_left_out(record, tmp_path):
    drawn = write_charts(charts(cell_table([record()])), tmp_path)
    assert list(drawn) == ["status.svg", "accuracy.svg"]
