"""What can be told of a checkpoint file from its bytes, without unpickling it."""

import zipfile
import zlib
from pathlib import Path

from forcebench.errors import InputError
from forcebench.integrations import checkpoint_format, checkpoint_formats

_BEFORE_ZIP = b"\x80\x02\x8a\x0a"  # how torch.save began a file until torch 1.6


def check_file(path: Path, family: str) -> None:
    """Refuses a file that is missing, damaged or another package's."""
    package, form = checkpoint_format(family)
    if not path.is_file():
        raise InputError(f"there is no checkpoint file {path}")
    if path.suffix in form.unreadable:
        raise InputError(f"{path.name} {form.unreadable[path.suffix]}")
    if (pickled := _pickle(path)) is None:
        raise InputError(
            f"{path.name} is not a file that torch.save or torch.jit.save wrote, "
            f"as {package.name}'s {' and '.join(form.suffixes)} files are"
        )
    if any(mark in pickled for mark in form.marks):
        return
    for other, other_form in checkpoint_formats().values():
        if any(mark in pickled for mark in other_form.marks):
            families = " or ".join(other_form.families)
            raise InputError(
                f"{path.name} is a {other.name} checkpoint, for {families} and not {family}"
            )


def _pickle(path: Path) -> bytes | None:
    with path.open("rb") as file:
        start = file.read(4)
    if start == _BEFORE_ZIP:
        return path.read_bytes()
    if start == b"PK\x03\x04":
        try:
            with zipfile.ZipFile(path) as archive:
                # torch.load skips the checksums, so it would hand back damaged weights.
                if member := archive.testzip():
                    raise InputError(f"{path.name} is damaged: {member} fails its checksum")
                for name in archive.namelist():
                    if name.endswith("/data.pkl"):
                        return archive.read(name)
        except (zipfile.BadZipFile, zlib.error, EOFError):
            raise InputError(f"{path.name} is damaged or cut short") from None
    return None
