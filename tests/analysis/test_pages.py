from pathlib import Path

import pytest

from forcebench.analysis.pages import PAGES, Published, filled

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def published():
    return Published(ROOT / "results")


@pytest.mark.parametrize("name", PAGES)
def test_the_docs_tables_are_those_of_the_published_records(name, published):
    page = (ROOT / name).read_text(encoding="utf-8")
    assert "<!-- table: " in page
    assert filled(page, published) == page, "run `make docs`"


def test_an_edited_number_is_put_right(published):
    page = "before\n<!-- table: summary -->\n| mace | 1000× |\n<!-- end -->\nafter"
    lines = filled(page, published).splitlines()
    assert (lines[0], lines[-1]) == ("before", "after")
    assert "| mace | 1000× |" not in lines
    assert any(line.startswith("| mace |") for line in lines)
