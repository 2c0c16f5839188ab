"""A cell's checkpoint, checked on its workload and stored for the worker."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
from ase.data import chemical_symbols

from forcebench.core.neighbours import neighbour_list
from forcebench.errors import InputError
from forcebench.systems import Workload
from forcebench.systems.progress import tracked


def converted(path: Path, model: dict[str, Any], workload: Workload, scratch: Path) -> Path:
    from forcebench.checkpoints import convert, load  # imports torch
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
        _require_slots(load(stored), workload)
    return stored


def _require_slots(model: Any, workload: Workload) -> None:
    """DeePMD-kit drops the neighbours past `sel`, and `convert` compares a few frames only."""
    with tracked(workload.base, "Counting neighbours against sel") as frames:
        for index, frame in enumerate(frames):
            receivers, senders = neighbour_list(frame, model.cutoff)[0]
            for number, slots in zip(model.elements, model.slots, strict=True):
                counts = np.bincount(receivers[frame.numbers[senders] == number], minlength=1)
                if counts.max() > slots:
                    raise InputError(
                        f"{workload.place(index)}: atom {counts.argmax()} has {counts.max()} "
                        f"{chemical_symbols[number]} neighbours, but the checkpoint's sel allows "
                        f"{slots}: upstream drops the farthest, which is not implemented"
                    )
