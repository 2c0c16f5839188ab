"""Pack what a GPU machine without a network needs: this commit, every wheel, and a script.

Run it with the Python version and on the platform of that machine. A second run resumes.
"""

import argparse
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PEERS = ["mace_cuda", "torchmd", "deepmd"]
SCRIPT = """#!/bin/sh
# Installs from the wheels beside it, and runs a suite: ./run.sh [gpu | gpu_study] [KEY=VALUE ...]
set -e
cd "$(dirname "$0")"
export PIP_NO_INDEX=1 PIP_FIND_LINKS="$PWD/wheels"
suite="${{1:-gpu}}"
[ $# -eq 0 ] || shift
[ -d forcebench ] || git clone --quiet forcebench.bundle forcebench
cd forcebench
{peers}make bench PYTHON={python} SUITE="$suite" ARGS="$*"
"""


def own_requirements() -> list[str]:
    """What the Makefile installs, and what builds it."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    extras = project["project"]["optional-dependencies"]
    wanted = [*project["build-system"]["requires"], *project["project"]["dependencies"]]
    return wanted + [x for name in ("bench", "dev", "hdf5", "onnx", "slurm") for x in extras[name]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    known = sorted(path.stem for path in (ROOT / "peers").glob("*.txt"))
    parser.add_argument("--peers", nargs="*", choices=known, default=PEERS)
    options = parser.parse_args()
    wheels = options.folder.resolve() / "wheels"
    wheels.mkdir(parents=True, exist_ok=True)
    bundle = ["git", "-C", str(ROOT), "bundle", "create", "--quiet"]
    commands = [[*bundle, str(wheels.parent / "forcebench.bundle"), "HEAD"]]
    # The environments conflict with each other, so each is resolved alone.
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "-w", str(wheels), "-f", str(wheels)]
    commands.append([*pip, "-c", str(ROOT / "constraints.txt"), *own_requirements()])
    commands += [[*pip, "-r", str(ROOT / "peers" / f"{name}.txt")] for name in options.peers]
    if any(subprocess.run(command).returncode for command in commands):
        return 1
    python, names = "python{}.{}".format(*sys.version_info), " ".join(options.peers)
    peers = f'make peers PYTHON={python} ARGS="{names}"\n' if names else ""
    (script := wheels.parent / "run.sh").write_text(SCRIPT.format(peers=peers, python=python))
    script.chmod(0o755)
    print(f"Copy {wheels.parent} to the machine, and start run.sh there.")
    if for_cpu := sorted(wheels.glob("torch-*+cpu*")):
        print(f"warning: pip chose {for_cpu[0].name}, which cannot use a GPU", file=sys.stderr)
    return 0


if __name__ == "__main__":
    sys.exit(main())
