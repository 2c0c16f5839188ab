"""The docs' links lead somewhere, and the reference page has each call as it is."""

import inspect
import re
from pathlib import Path
from pkgutil import resolve_name

import pytest

import forcebench

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_its_heading(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        if file.endswith("../../deployments/github-pages"):  # GitHub's, whoever the owner is
            assert file.count("../") == len(page.relative_to(ROOT).parts) + 1
            continue
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_leads_to_every_page():
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= set(
        re.findall(r"docs/[\w-]+\.md", prose(PAGES[0]))
    )


def test_the_reference_has_every_public_call_with_its_arguments():
    sections = re.findall(r"(?s)## `(.*?)`(.*?)(?=\n## |\Z)", prose(ROOT / "docs/api.md"))
    shown = set()
    for module, text in sections:
        for name, arguments in re.findall(r"(?m)^\| `([\w.]+)(\(.*?\))`", text):
            shown.add(name.partition(".")[0])
            if name != "TorchSimModel":  # it needs an extra
                signature = inspect.signature(resolve_name(f"{module}:{name}"))
                plain = [x.replace(annotation=x.empty) for x in signature.parameters.values()]
                assert arguments == str(inspect.Signature(plain)).replace("'", '"')
    assert shown >= set(forcebench.__all__)
