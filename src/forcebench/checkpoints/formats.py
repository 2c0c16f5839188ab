"""What can be told of a checkpoint file from its bytes, without unpickling it."""

import zipfile
import zlib
from pathlib import Path

from forcebench.errors import InputError
from forcebench.integrations import PACKAGES, CheckpointFormat, Package, checkpoint_format

_BEFORE_ZIP = b"\x80\x02\x8a\x0a"  # how torch.save began a file until torch 1.6


def check_file(path: Path, family: str = "") -> tuple[Package, CheckpointFormat]:
    """Whose file it is. Refuses one that is missing, damaged or not for a family that is named."""
    known = [(package, package.checkpoints) for package in PACKAGES.values() if package.checkpoints]
    allowed = [checkpoint_format(family)] if family else known
    kinds = ", ".join(f"{one.name}'s {' and '.join(form.suffixes)}" for one, form in allowed)
    if not path.is_file():
        raise InputError(f"there is no checkpoint file {path}")
    for _, form in allowed:
        if path.suffix in form.unreadable:
            raise InputError(f"{path.name} {form.unreadable[path.suffix]}")
    if (pickled := _pickle(path)) is None:
        raise InputError(
            f"{path.name} is not a file that torch.save or torch.jit.save wrote, "
            f"as {kinds} files are"
        )
    # The first to match: NequIP's checkpoints also hold the mark of torchmd-net's.
    for package, form in known:
        if any(mark in pickled for mark in form.marks):
            if (package, form) in allowed:
                return package, form
            families = " or ".join(form.families) or "forcebench.load"
            raise InputError(
                f"{path.name} is a {package.name} checkpoint, for {families} and not {family}"
            )
    if not family:
        raise InputError(
            f"{path.name} names no architecture that is known, as bare weights do not: "
            f"the files that open are {kinds}"
        )
    return allowed[0]  # whose reader says what it lacks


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
                    if name.endswith(("/data.pkl", "/eager_model.pkl")):  # or of torch.package
                        return archive.read(name)
        except (zipfile.BadZipFile, zlib.error, EOFError):
            raise InputError(f"{path.name} is damaged or cut short") from None
    return None
