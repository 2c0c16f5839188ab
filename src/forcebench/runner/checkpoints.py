"""A cell's checkpoint, checked on its workload and stored for the worker."""

import json
import re
from pathlib import Path
from typing import Any

from forcebench.errors import InputError
from forcebench.systems import Workload


def converted(path: Path, model: dict[str, Any], workload: Workload, scratch: Path) -> Path:
    from forcebench.models.checkpoints import convert  # imports torch
    from forcebench.models.checkpoints.formats import check_file

    if model.get("peer"):  # its worker has the package, and reads the file itself
        check_file(path, model["family"])
        return path.absolute()
    try:
        return convert(path, model["family"], model["trust_checkpoint"], workload.base, scratch)
    except InputError as error:
        # The extractor's process knows the checkpoint's elements, and only this one knows the file.
        if known := re.search(r"only for (\[[\d, ]*\])$", str(error)):
            workload.require_elements(json.loads(known[1]))
        raise
