import re
from pathlib import Path

import pytest

from forcebench.analysis.diagnoses import diagnosed
from forcebench.analysis.figures import write_charts
from forcebench.analysis.manual import SITE_TABLE, manual_pages
from forcebench.analysis.pages import GENERATED, PAGES, Published, filled

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def published():
    return Published(ROOT / "results")


@pytest.mark.parametrize("name", PAGES)
def test_the_docs_tables_are_those_of_the_published_records(name, published):
    page = (ROOT / name).read_text(encoding="utf-8")
    assert GENERATED.search(page)
    assert filled(page, published) == page, "run `make docs`"


def test_the_site_s_own_tables_exist_and_the_releases_agree_as_the_docs_say(published):
    text = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
    tables = {name: published.table(name) for name, *_ in SITE_TABLE.findall(text)}
    assert all(table.rows for table in tables.values())
    releases = tables["releases"].without("subject", "model", "strategy")
    assert all(len(set(row)) == 1 for row in releases.rows)
    assert f"every release from {releases.header[0]} to {releases.header[-1]}." in text


def test_each_headline_ratio_is_of_a_route_with_nine_processes(published):
    headline = published._headline
    assert len(headline) == 10 and set(headline["processes"]) == {9}
    assert {row["processes"] for row in headline["exact"]} == {9}


def test_a_page_may_give_a_table_on_the_site_its_title_and_note(tmp_path):
    marks = ["a", "b. Times", "c. Times, in ms. One process each. They are rough."]
    page = "".join(f"<!-- on the site: {mark} -->\n\n" for mark in marks)
    (tmp_path / "README.md").write_text(page)
    ((_, _, html),) = manual_pages(tmp_path, lambda *parts: "|".join(parts))
    assert html.splitlines() == [
        "a||",
        "b|Times|",
        "c|Times, in ms|One process each. They are rough.",
    ]


def test_every_published_failure_has_a_known_cause(published):
    for cells in published.cells.values():
        unknown = diagnosed(cells).query("diagnosis.str.startswith('unexplained')")
        assert not list(unknown["command"]), "add it to analysis/templates/diagnoses.yaml"


def test_each_failure_of_a_recipe_is_declared_and_explained_on_its_page(published):
    assert published.cells["recipes"]["as_declared"].all()
    page = (ROOT / "docs/upstream.md").read_text(encoding="utf-8")
    outcomes = published.table("recipes").without("model", "task").rows
    failures = {outcome for row in outcomes for outcome in row} - {"ok", "-"}
    assert failures and all(f"\n| {name} | " in page for name in failures)


def test_an_edited_number_is_put_right(published):
    page = "before\n<!-- table: headline -->\n| MACE | 1000× |\n<!-- end -->\nafter"
    lines = filled(page, published).splitlines()
    assert (lines[0], lines[-1]) == ("before", "after")
    assert "| MACE | 1000× |" not in lines
    assert any(line.startswith("| MACE |") for line in lines)


def test_a_number_in_prose_is_put_right_and_needs_a_record(published):
    page = "on <!-- value: study atoms task=train model={} -->7<!-- end --> atoms"
    assert "-->191<!--" in filled(page.format("mace"), published)
    assert "-->191 to 3,072<!--" in filled(page.format("mace,pme"), published)
    with pytest.raises(LookupError, match="no record has model=nequip"):
        filled(page.format("mace,nequip"), published)


@pytest.mark.parametrize("name", ["README.md", "docs/study.md"])
def test_no_measured_number_is_typed_by_hand(name):
    page = re.sub(r"(?s)```.*?```", "", (ROOT / name).read_text(encoding="utf-8"))
    assert not re.findall(r"\d(?:e-\d| ?(?:×|%|times\b|ms\b|s\b|[MG]B\b))", GENERATED.sub("", page))


@pytest.mark.parametrize("name", PAGES)
def test_no_line_starts_with_a_value_which_markdown_would_take_for_a_block(name):
    assert not re.findall(r"(?m)^[-\s]*<!-- value.*", (ROOT / name).read_text(encoding="utf-8"))


def test_the_docs_figures_are_those_of_the_published_records(published, tmp_path):
    def content(folder, name):
        drawing = (folder / name).read_text(encoding="utf-8")
        places = " ".join(re.findall(r' (?:d|x|y)="([^"]*)"', drawing))
        numbers = [float(one) for one in re.findall(r"-?[\d.]+", places)]
        return re.findall(r"<!-- (.*?) -->", drawing), numbers

    names = write_charts(published.charts(), tmp_path)
    assert set(names) == {file.name for file in (ROOT / "docs/figures").iterdir()}
    for name in names:
        (texts, places), committed = content(tmp_path, name), content(ROOT / "docs/figures", name)
        assert texts == committed[0], f"{name}: run `make docs`"
        assert places == pytest.approx(committed[1], abs=0.1), f"{name}: run `make docs`"
