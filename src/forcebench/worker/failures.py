"""A failure as a record's status, with a reason of one sentence, and as a log."""

import re
import traceback

import torch

from forcebench.errors import Unavailable, Unsupported, WrongDerivative
from forcebench.verify.verdict import Inconclusive, Verdict, Wrong

_STATUSES = {
    Wrong: "wrong",
    WrongDerivative: "wrong",
    Unsupported: "unsupported",
    Unavailable: "unavailable",
    Inconclusive: "error",
}
# On the CPU, torch raises a plain RuntimeError.
_ALLOCATION_FAILED = re.compile("can't allocate memory|not enough memory|std::bad_alloc")
_LONGEST = 300


def status_of(error: Exception, upstream: bool) -> tuple[str, str]:
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return status, " ".join(str(error).split())
    if isinstance(error, ModuleNotFoundError):
        cure = "run `make peers`" if upstream else "install it"
        return "unavailable", f"{error.name or error} cannot be imported; {cure}"
    where = "".join(f" ({note})" for note in getattr(error, "__notes__", ())[-1:])
    where = where if len(where) < _LONGEST and "\n" not in where else ""
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or _ALLOCATION_FAILED.search(
        str(error)
    ):
        size = re.search(r"allocate (\d+) bytes", str(error))
        amount = f" of {int(size[1]) / 1e9:.3g} GB" if size else ""
        return "out_of_memory", f"an allocation{amount} failed{where}"
    paragraph = " ".join(str(error).strip().partition("\n\n")[0].split())
    if len(paragraph) > _LONGEST:
        paragraph = f"{paragraph[:_LONGEST]}…"
    reason = f"{type(error).__name__}: {paragraph}".rstrip()
    if reason.endswith(":"):  # no message, as from a bare assert
        reason = reason.removesuffix(":") + _raised_in(error)
    return "error", reason + where


def described_errors(verdict: Verdict) -> str:
    """For the log of a cell that is wrong."""
    lines = [f"wrong: {verdict.reason}", f"checks: {', '.join(verdict.checks)}"]
    for name, error in verdict.errors.items():
        lines.append(f"{name}: relative error {error:.1e}, limit {verdict.tolerances[name]:.1e}")
    return "\n".join(lines)


def _raised_in(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    return f" in {frames[-1].name} of {frames[-1].filename}" if frames else ""
