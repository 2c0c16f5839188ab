"""Where in a user's model something happened."""

import traceback
from collections.abc import Iterable
from pathlib import Path

import torch

_TORCH, _PACKAGE = Path(torch.__file__).parent, Path(__file__).parents[1]
# Whatever lies outside these called us, and is no part of the model.
_CALLERS = (_PACKAGE / "checking", _PACKAGE / "compiler" / "inputs.py")


def own_frame(frames: Iterable[traceback.FrameSummary]) -> traceback.FrameSummary | None:
    """The innermost frame that is the model's own, and neither torch's nor ours."""
    for frame in reversed(list(frames)):
        path = Path(frame.filename)
        if any(map(path.is_relative_to, _CALLERS)):
            return None
        library = path.is_relative_to(_TORCH) or path.is_relative_to(_PACKAGE)
        plumbing = frame.filename.startswith("<frozen") or path.name == "contextlib.py"
        if path.is_relative_to(_PACKAGE / "models") or not (library or plumbing):
            return frame
    return None


def own_line(frames: Iterable[traceback.FrameSummary]) -> str | None:
    frame = own_frame(frames)
    return f"{Path(frame.filename).name}:{frame.lineno}" if frame else None
