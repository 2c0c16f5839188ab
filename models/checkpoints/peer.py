"""Running a reader in upstream's environment. Only there is a checkpoint ever unpickled."""

import subprocess
import tempfile
from pathlib import Path

import torch

from forcebench.errors import InputError, Unavailable

from .formats import PEERS, check_file
from .neutral import Neutral


def run_reader(request: Neutral, path: Path, trust: bool, *flags: str) -> Neutral:
    """The checkpoint at `path`, with upstream's results on the request's frames."""
    check_file(path, request.family)
    with tempfile.TemporaryDirectory() as folder:
        asked, answer = Path(folder) / "request.npz", Path(folder) / "answer.npz"
        request.save(asked)
        arguments = [str(path.absolute()), str(asked), str(answer), *flags, *["--trust"] * trust]
        module = f"{__package__}.readers"
        done = run_in_peer(PEERS[request.family], ["-m", module, *arguments], Path(folder))
        if done.returncode != 0:
            lines = done.stderr.strip().splitlines() or [f"exit status {done.returncode}"]
            blame = "" if done.returncode == 2 else "upstream failed on it: "
            raise InputError(f"{path.name}: {blame}{lines[-1]}")
        return Neutral.load(answer)


def run_in_peer(peer: str, arguments: list[str], folder: Path) -> subprocess.CompletedProcess[str]:
    # Imported here because a worker, which only calls `load`, may lack the runner's packages.
    from forcebench.runner.interpreters import peer_python, worker_environment

    python = peer_python(peer)
    if not python.exists():
        raise Unavailable(f"the {peer} environment is not built: run `make peers`")
    settings = {"allocator": "stock", "threads": torch.get_num_threads()}
    environment = worker_environment(str(python), settings, folder) | {"CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(
        [str(python), *arguments], env=environment, cwd=folder, capture_output=True, text=True
    )
