"""The figures. Each makes one point, and is drawn only if the records support it."""

import io
import re
from collections.abc import Iterable
from pathlib import Path

import matplotlib

from .style import DARK_SCHEME, SETTINGS, Chart


def write_charts(drawn: Iterable[Chart], folder: Path) -> dict[str, Chart]:
    """Each chart by the name of its file. `drawn` must be lazy, so that it is made in our style."""
    folder.mkdir(parents=True, exist_ok=True)
    written: dict[str, Chart] = {}
    with matplotlib.rc_context(SETTINGS):
        for chart in drawn:
            stem = re.sub(r"[^a-z0-9_]+", "-", chart.name.lower())[:80].strip("-")
            while f"{stem}.svg" in written:
                stem += "_"
            chart.figure.savefig(text := io.StringIO(), format="svg", metadata={"Date": None})
            drawing = text.getvalue().replace("</style>", f"{DARK_SCHEME}</style>", 1)
            (folder / f"{stem}.svg").write_text(drawing, encoding="utf-8")
            written[f"{stem}.svg"] = chart
    return written
