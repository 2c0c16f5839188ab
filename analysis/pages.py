"""Fills the docs from the published records: `make docs`.

A table stands between `<!-- table: NAME -->` and `<!-- end -->`, and a number in prose between
`<!-- value: SOURCE COLUMN KEY=VALUE ... -->` and `<!-- end -->`.
"""

import re
import sys
from pathlib import Path

from .figures import write_charts
from .published import Published

PAGES = (
    "README.md",
    *(f"docs/{name}.md" for name in ("accelerate", "simulation", "upstream")),
    *(f"docs/{name}.md" for name in ("study", "method", "performance", "pitfalls", "targets")),
)
GENERATED = re.compile(r"(<!-- (table|value): (.*?) -->).*?(<!-- end -->)", re.DOTALL)


def filled(page: str, published: Published) -> str:
    def replacement(match: re.Match[str]) -> str:
        start, kind, name, end = match.groups()
        if kind == "value":
            return f"{start}{published.value(*name.split())}{end}"
        return f"{start}\n{published.table(name).markdown_table()}\n{end}"

    return GENERATED.sub(replacement, page)


def update(root: Path) -> None:
    published = Published(root / "results")
    for page in (root / name for name in PAGES):
        page.write_text(filled(page.read_text(encoding="utf-8"), published), encoding="utf-8")
    write_charts(published.charts(), root / "docs/figures")


if __name__ == "__main__":
    update(Path(sys.argv[1]))
