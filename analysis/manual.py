"""The README and the docs as pages of the site, so that an answer can link to them.

`<!-- on the site: NAME -->` stands for a table that is too long for the Markdown. With
`NAME. Title. Note.` the page gives it a title, and perhaps a note, in place of its own.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

SITE_TABLE = re.compile(r"<!-- on the site: ([a-z0-9_]+)(?:\. (.*?))?(?:\. (.*?))? -->")


def manual_pages(root: Path, table: Callable[..., str]) -> Iterator[tuple[str, str, str]]:
    """Each page's name, title and HTML. `table` gives the HTML for a name, title and note."""
    for path in [root / "README.md", *sorted(root.glob("docs/*.md"))]:
        text = path.read_text(encoding="utf-8")
        html = SITE_TABLE.sub(lambda match: table(*match.groups("")), _rendered(text))
        yield path.stem, text.partition("\n")[0].lstrip("# "), html


@cache
def _rendered(text: str) -> str:
    html = MarkdownIt().enable("table").render(text)
    html = re.sub(r"<(h\d)>(.*?)</\1>", _with_anchor, html)
    html = re.sub(r'(?s)<a href="(?!https?:|#)([^"]*)">(.*?)</a>', _with_address, html)
    html = re.sub(r"(?s)<table>.*?</table>", r'<div class="scroll" tabindex="0">\g<0></div>', html)
    return html.replace('src="docs/', 'src="').replace("<pre>", '<pre tabindex="0">')


def _with_anchor(heading: re.Match[str]) -> str:
    """The one that GitHub gives it."""
    anchor = re.sub(r"<[^>]*>|&\w+;|[^\w -]", "", heading[2].lower()).replace(" ", "-")
    return f'<{heading[1]} id="{anchor}">{heading[2]}</{heading[1]}>'


def _with_address(link: re.Match[str]) -> str:
    """A link to another file of the repository leads nowhere here, and becomes its text."""
    if page := re.fullmatch(r"(?:\.\./|docs/)?(README|[a-z0-9-]+)\.md(#.*)?", link[1]):
        return f'<a href="{page[1]}.html{page[2] or ""}">{link[2]}</a>'
    is_site = link[1].endswith("deployments/github-pages")
    return f'<a href="../index.html">{link[2]}</a>' if is_site else link[2]
