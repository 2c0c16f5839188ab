"""Running an extractor in upstream's environment. Only there is a checkpoint ever unpickled."""

import subprocess
import tempfile
from pathlib import Path

import torch

from forcebench.core.installation import environment_for, peer_python
from forcebench.errors import InputError, Unavailable

from .formats import PEERS, check_file
from .plain import PlainCheckpoint


def run_extractor(
    request: PlainCheckpoint, path: Path, trust: bool, *flags: str
) -> PlainCheckpoint:
    """The checkpoint at `path`, with upstream's results on the request's frames."""
    check_file(path, request.family)
    with tempfile.TemporaryDirectory() as folder:
        asked, answer = Path(folder) / "request.npz", Path(folder) / "answer.npz"
        request.save(asked)
        arguments = [str(path.absolute()), str(asked), str(answer), *flags, *["--trust"] * trust]
        module = f"{__package__}.extractors"
        done = run_in_peer(PEERS[request.family], ["-m", module, *arguments], Path(folder))
        if done.returncode != 0:
            lines = done.stderr.strip().splitlines() or [f"exit status {done.returncode}"]
            blame = "" if done.returncode == 2 else "upstream failed on it: "
            raise InputError(f"{path.name}: {blame}{lines[-1]}")
        return PlainCheckpoint.load(answer)


def run_in_peer(peer: str, arguments: list[str], folder: Path) -> subprocess.CompletedProcess[str]:
    python = peer_python(peer)
    if not python.exists():
        raise Unavailable(f"the {peer} environment is not built: run `make peers`")
    environment = environment_for(str(python), torch.get_num_threads(), folder)
    environment["CUDA_VISIBLE_DEVICES"] = ""
    return subprocess.run(
        [str(python), *arguments], env=environment, cwd=folder, capture_output=True, text=True
    )
