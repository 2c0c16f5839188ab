"""A failed trace as one message, with the model's line and what to write instead."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from forcebench.core.lines import own_frame, own_line
from forcebench.errors import InputError, Unavailable, Unsupported

_NEEDS_VALUES = (
    "It needs a tensor's values, which a trace does not have. Write a branch with torch.where and "
    "a selection as a product with the mask, or move work on whole numbers to a topology method"
)
# By words of the error's type or text.
_CURES = {
    "DataDependent": _NEEDS_VALUES,
    "DynamicOutputShape": _NEEDS_VALUES,
    "data-dependent": _NEEDS_VALUES,
    "numpy": "A trace cannot follow NumPy: write the step in torch",
    "data pointer": "A trace has no memory to point to: wrap the call in torch.library.custom_op",
    "fake impl": "Give the custom op its output shapes with torch.library.register_fake",
}


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (InputError, Unavailable, Unsupported):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        if (frame := own_frame(frames)) is None:
            raise
        said = f"{type(error).__name__}: {(str(error).strip().splitlines() or [''])[0][:200]}"
        cure = next((cure for words, cure in _CURES.items() if words in said), None)
        raise Unsupported(
            f"the model cannot be traced at {own_line(frames)}, `{frame.line}`. "
            + (f"{cure} ({type(error).__name__})" if cure else said)
        ) from error
