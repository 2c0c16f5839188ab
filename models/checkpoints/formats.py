"""What can be told of a checkpoint file from its bytes, without unpickling it."""

import zipfile
import zlib
from pathlib import Path

from forcebench.errors import InputError

PEERS = {
    "tensornet": "torchmd",
    "schnet": "torchmd",
    "deepmd": "deepmd",
    "mace": "mace",
    "dpa3": "deepmd",
}
# What each environment's package is imported as.
MODULES = {"torchmd": "torchmdnet", "deepmd": "deepmd", "mace": "mace"}

# For each package: its name, and words that its pickles hold.
_MARKS = {
    "torchmd": ("torchmd-net", (b"hyper_parameters",)),
    "deepmd": ("deepmd-kit", (b"model_params", b"model_def_script")),
    "mace": ("mace-torch", (b"mace.modules",)),
}
_BEFORE_ZIP = b"\x80\x02\x8a\x0a"  # how torch.save began a file until torch 1.6


def check_file(path: Path, family: str) -> None:
    """Refuses a file that is missing, damaged or another package's."""
    if family not in PEERS:
        raise InputError(f"checkpoints exist for {', '.join(PEERS)}, not for {family!r}")
    if not path.is_file():
        raise InputError(f"there is no checkpoint file {path}")
    if PEERS[family] == "deepmd" and path.suffix == ".pb":
        raise InputError(f"{path.name} is for TensorFlow: `dp convert-backend` makes a .pth of it")
    pickled = _pickle(path)
    found = [peer for peer, (_, marks) in _MARKS.items() if any(m in pickled for m in marks)]
    if found and PEERS[family] not in found:
        families = " or ".join(name for name in PEERS if PEERS[name] == found[0])
        raise InputError(
            f"{path.name} is a {_MARKS[found[0]][0]} checkpoint, for {families} and not {family}"
        )


def package_name(peer: str) -> str:
    return _MARKS[peer][0]


def is_torchscript(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def _pickle(path: Path) -> bytes:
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
    raise InputError(f"{path.name} is not a file that torch.save or torch.jit.save wrote")
