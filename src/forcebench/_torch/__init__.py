"""Every use of a name that is private to torch, with its upstream cause.

All of them were tried on the versions in `TRIED`. A module says where one of those differs.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from forcebench.errors import Unavailable

TRIED = ("2.11", "2.13", "2.14")


@contextmanager
def private_names() -> Iterator[None]:
    """On a torch that was never tried, a missing name or a changed signature is its doing."""
    try:
        yield
    except (AttributeError, ImportError, TypeError) as error:
        if ".".join(torch.__version__.split(".")[:2]) in TRIED:
            raise
        raise Unavailable(
            f"torch {torch.__version__} differs inside from the versions that forcebench was "
            f"tried on ({error}): install torch {' or '.join(TRIED)}, or a later forcebench"
        ) from error
