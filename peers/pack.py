"""Pack what a GPU machine without a network needs: this commit, every wheel, and a script.

Run it with the Python version and on the platform of that machine. With --small, any Python packs
only what peers/small.toml lists. A second run resumes.
"""

import argparse
import shutil
import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory

from build import requirements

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
SMALL_SCRIPT = """#!/bin/sh
# Runs a suite on this machine's torch: [PYTHON=python3] ./run.sh [gpu | gpu_study] [KEY=VALUE ...]
set -e
cd "$(dirname "$0")"
suite="${1:-gpu}"
[ $# -eq 0 ] || shift
if [ ! -d forcebench ]; then
    mkdir -p forcebench.partial && tar -xf commit.tar --no-same-owner -C forcebench.partial
    git -C forcebench.partial reset --quiet --hard && mv forcebench.partial forcebench
fi
cd forcebench
"${PYTHON:-python3}" peers/unpack.py ../archives
exec .venv/bin/python -m forcebench.cli run suite="$suite" out="$PWD/../results/$suite" "$@"
"""
PIP = [sys.executable, "-m", "pip", "--quiet"]
# pip matches each glibc version exactly.
FOR_THE_MACHINE = [
    "--python-version=3.12",
    "--only-binary=:all:",
    "--platform=manylinux2014_x86_64",
]
FOR_THE_MACHINE += [f"--platform=manylinux_2_{minor}_x86_64" for minor in range(17, 35)]


def own_requirements() -> list[str]:
    """What the Makefile installs, and what builds it."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    extras = project["project"]["optional-dependencies"]
    wanted = [*project["build-system"]["requires"], *project["project"]["dependencies"]]
    return wanted + [x for name in ("bench", "dev", "hdf5", "onnx", "slurm") for x in extras[name]]


def pack_whole(folder: Path, peers: list[str]) -> str:
    (wheels := folder / "wheels").mkdir(parents=True, exist_ok=True)
    run("git", "-C", ROOT, "bundle", "create", "--quiet", folder / "forcebench.bundle", "HEAD")
    # The environments conflict with each other, so each is resolved alone.
    pip = [*PIP, "wheel", "-w", wheels, "-f", wheels]
    run(*pip, "-c", ROOT / "constraints.txt", *own_requirements())
    for name in peers:
        run(*pip, "-r", ROOT / "peers" / f"{name}.txt")
    if for_cpu := sorted(wheels.glob("torch-*+cpu*")):
        print(f"warning: pip chose {for_cpu[0].name}, which cannot use a GPU", file=sys.stderr)
    python = "python{}.{}".format(*sys.version_info)
    make = f'make peers PYTHON={python} ARGS="{" ".join(peers)}"\n' if peers else ""
    return SCRIPT.format(peers=make, python=python)


def pack_small(folder: Path, kernels: bool) -> str:
    plan = tomllib.loads((ROOT / "peers" / "small.toml").read_text(encoding="utf-8"))
    (folder / "archives").mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as clone, tarfile.open(folder / "commit.tar", "w") as commit:
        run("git", "clone", "--quiet", "--depth=1", "--no-checkout", ROOT.as_uri(), clone)
        commit.add(Path(clone, ".git"), ".git")
    for name, packages in plan["archives"].items():
        archive = folder / "archives" / f"{name}.tar.xz"
        if name in plan["kernels"] and not kernels:
            archive.unlink(missing_ok=True)
            continue
        pins = {
            pin.partition("==")[0].lower(): pin for pin in requirements(ROOT / plan["pins"][name])
        }
        wanted = {package: pins.get(package, package) for package in packages}
        receipt, listed = folder / "archives" / f"{name}.txt", "\n".join(wanted.values())
        if not (archive.exists() and receipt.exists() and receipt.read_text() == listed):
            print(f"{name}: packing {', '.join(wanted.values())}", flush=True)
            receipt.unlink(missing_ok=True)
            write_archive(archive, wanted, plan["sources"])
            receipt.write_text(listed)
    return SMALL_SCRIPT


def write_archive(archive: Path, wanted: dict[str, str], sources: list[str]) -> None:
    """Of the wheels' files, which xz makes a third smaller than their wheels."""
    with TemporaryDirectory() as wheels, TemporaryDirectory() as installed:
        if built := [pin for package, pin in wanted.items() if package in sources]:
            run(*PIP, "wheel", "--no-deps", "-w", wheels, *built)
        where = ["-f", wheels, "-d", wheels]
        run(*PIP, "download", "--no-deps", *where, *FOR_THE_MACHINE, *wanted.values())
        # Unzipped, since `pip install --target` drops MPICH's libraries.
        for wheel in Path(wheels).glob("*.whl"):
            shutil.unpack_archive(wheel, installed, "zip")
        with tarfile.open(archive, "w:xz", preset=2) as files:
            files.add(installed, ".")


def run(*command: str | Path) -> None:
    if status := subprocess.run(command).returncode:
        sys.exit(status)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    known = sorted(path.stem for path in (ROOT / "peers").glob("*.txt"))
    parser.add_argument("--peers", nargs="*", choices=known, default=PEERS)
    parser.add_argument("--small", action="store_true", help="for a machine with torch and Triton")
    parser.add_argument(
        "--kernels", action="store_true", help="add cuEquivariance and Warp to that"
    )
    options = parser.parse_args()
    folder = options.folder.resolve()
    text = (
        pack_small(folder, options.kernels) if options.small else pack_whole(folder, options.peers)
    )
    (script := folder / "run.sh").write_text(text)
    script.chmod(0o755)
    print(f"Copy {folder} to the machine, and start run.sh there.")


if __name__ == "__main__":
    main()
