"""A cell's checkpoint, checked on its workload and stored for the worker."""

import json
import re
from pathlib import Path
from typing import Any

from forcebench.errors import InputError
from forcebench.systems import Workload
from forcebench.systems.progress import tracked


def converted(path: Path, model: dict[str, Any], workload: Workload, scratch: Path) -> Path:
    from forcebench.checkpoints import convert, load_converted  # imports torch
    from forcebench.checkpoints.formats import check_file

    if model.get("peer"):  # its worker has the package, and reads the file itself
        check_file(path, model["family"])
        return path.absolute()
    try:
        stored = convert(path, model["family"], model["trust_checkpoint"], workload.base, scratch)
    except InputError as error:
        # The extractor's process knows the checkpoint's elements, and only this one knows the file.
        if known := re.search(r"only for (\[[\d, ]*\])$", str(error)):
            workload.require_elements(json.loads(known[1]))
        raise
    if model["family"] == "deepmd":
        _require_slots(load_converted(stored), workload)
    return stored


def _require_slots(model: Any, workload: Workload) -> None:
    """DeePMD-kit drops the neighbours past `sel`, and `convert` compares a few frames only."""
    from forcebench.integrations.deepmd.slots import require_slots

    with tracked(workload.base, "Counting neighbours against sel") as frames:
        for index, frame in enumerate(frames):
            try:
                require_slots(frame, model.cutoff, model.elements, model.slots)
            except InputError as error:
                raise InputError(f"{workload.place(index)}: {error}") from None
