"""asv's own pages, as a part of our site that leads back to it."""

import json
import logging
import math
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from .history import HASH_LENGTH

_HOME = "../history.html"
_WAY_BACK = f'<a href="{_HOME}">Back to the history</a>'
# Where that link goes. asv turns to its error page if it cannot fetch its scripts.
_PLACES = {
    "index.html": ('<li id="nav-li-"', f"<li>{_WAY_BACK}</li>"),
    "error.html": ("</body>", f"<p>{_WAY_BACK}</p>"),
}
_log = logging.getLogger(__name__)


def publish(results: Path, repository: Path, site: Path) -> bool:
    """Whether it could. Our own page has the same numbers, so a failure is only a warning."""
    try:
        from asv.commands.publish import Publish
        from asv.config import Config

        own = repository / "asv.conf.json"
        conf = Config.load(str(own)) if own.exists() else Config()
        conf.repo, conf.branches, conf.html_dir = str(repository), ["HEAD"], str(site)
        conf.project_url, conf.hash_length = _HOME, HASH_LENGTH
        if conf.show_commit_url == "#":
            conf.show_commit_url = f"{_HOME}#"
        with TemporaryDirectory() as scratch:
            conf.results_dir = str(_without_empty_benchmarks(results, Path(scratch, "results")))
            Publish.run(conf, pull=False)
    except Exception as error:  # as without asv, or in a shallow clone
        shutil.rmtree(site, ignore_errors=True)
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        _log.warning("asv's pages are left out; they need asv and all the commits (%s)", cause)
        return False
    for name, (mark, link) in _PLACES.items():
        page = (site / name).read_text(encoding="utf-8")
        (site / name).write_text(page.replace(mark, link + mark, 1), encoding="utf-8")
    return True


def _without_empty_benchmarks(results: Path, copy: Path) -> Path:
    """asv shows a tile for each benchmark that it knows, with results or not."""
    shutil.copytree(results, copy)
    kept = {"version"}
    for path in copy.glob("*/*-*.json"):
        for name, columns in json.loads(path.read_text(encoding="utf-8"))["results"].items():
            if any(value is not None and math.isfinite(value) for value in columns[0] or ()):
                kept.add(name)
    known = json.loads((listed := copy / "benchmarks.json").read_text(encoding="utf-8"))
    listed.write_text(json.dumps({name: known[name] for name in known.keys() & kept}))
    return copy
