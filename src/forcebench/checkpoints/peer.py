"""Running an extractor where upstream is installed. No other process unpickles a checkpoint."""

import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import torch

from forcebench.checkpoints.formats import check_file
from forcebench.core.installation import environment_for, peer_python
from forcebench.errors import InputError, Unavailable
from forcebench.integrations import Package
from forcebench.integrations.common.plain import PlainCheckpoint

Python = str | Path | None


def run_extractor(
    request: PlainCheckpoint,
    path: Path,
    trust: bool,
    python: Python = None,
    write: Path | None = None,
) -> PlainCheckpoint:
    """The checkpoint at `path`, with upstream's results on the request's frames.

    A request without a family gets the file's own, and results on generated frames.
    """
    package, _ = check_file(path, request.family)
    with tempfile.TemporaryDirectory() as folder:
        asked, answer = Path(folder) / "request.npz", Path(folder) / "answer.npz"
        request.save(asked)
        arguments = [
            "-m",
            f"{__package__}.extract",
            package.name,
            str(path.absolute()),
            str(asked),
            str(answer),
        ]
        arguments += ["--trust"] * trust + (["--write", str(write)] if write else [])
        done = run_in_peer(package.peer, arguments, Path(folder), _interpreter(package, python))
        if done.returncode != 0:
            lines = done.stderr.strip().splitlines() or [f"exit status {done.returncode}"]
            blame = "" if done.returncode == 2 else "upstream failed on it: "
            raise InputError(f"{path.name}: {blame}{lines[-1]}")
        return PlainCheckpoint.load(answer)


def run_in_peer(
    peer: str, arguments: list[str], folder: Path, python: Python = None
) -> subprocess.CompletedProcess[str]:
    chosen = str(python or peer_python(peer))
    environment = environment_for(chosen, torch.get_num_threads(), folder)
    environment["CUDA_VISIBLE_DEVICES"] = ""
    environment.pop("FORCEBENCH_LAUNCH", None)  # upstream must answer for itself
    return subprocess.run(
        [chosen, *arguments], env=environment, cwd=folder, capture_output=True, text=True
    )


def is_installed(package: Package) -> bool:
    # A mere folder of that name is found too, but has no origin.
    return bool((spec := find_spec(package.import_name)) and spec.origin)


def _interpreter(package: Package, python: Python) -> str:
    """The one that is named, or else this one if it has the package, or else the peer's."""
    if python is not None:
        if not (found := shutil.which(Path(python).expanduser())):
            raise InputError(f"there is no interpreter {python}")
        return str(Path(found).absolute())
    if is_installed(package):
        return sys.executable
    if not peer_python(package.peer).exists():
        raise Unavailable(
            f"this checkpoint needs {package.name}: install it here, run `make peers`, "
            "or give import_checkpoint an interpreter that has it with python="
        )
    return str(peer_python(package.peer))
