"""Build the upstream packages' environments: peers/NAME.txt becomes .peers/NAME.

A name such as torch-2.12.1 gets that release, for our own models. A line
`# conda-forge: SPEC...` names programs that micromamba installs before pip runs.

Needs only the standard library. An environment is finished once it holds a copy of the
requirements it was built from, so a second run skips it and an interrupted one is resumed.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

PINS = Path(__file__).resolve().parent
CONDA = "# conda-forge: "
RELEASE = re.compile(r"torch-(\d+\.\d+\.\d+)")


def requirements(path: Path) -> list[str]:
    """The file's requirements, with those of the files that it includes."""
    found = []
    for line in path.read_text().splitlines():
        line = line.partition(" #")[0].strip()
        if line.startswith("-r "):
            found += requirements(path.parent / line.removeprefix("-r ").strip())
        elif line.startswith(CONDA) or (line and not line.startswith("#")):
            found.append(line)
    return found


def pins_of(name: str) -> list[str]:
    if release := RELEASE.fullmatch(name):
        return [f"torch=={release[1]}", *requirements(PINS / "release.in")]
    return requirements(PINS / f"{name}.txt")


def create(environment: Path, programs: list[str]) -> bool:
    if not programs:
        if not all((environment / "bin" / name).exists() for name in ("python", "pip")):
            venv.create(environment, with_pip=True, symlinks=True, clear=False)
        return True
    if not shutil.which("micromamba"):
        print(f"{environment.name} needs micromamba, which is not on the PATH", file=sys.stderr)
        return False
    verb = "install" if (environment / "conda-meta").exists() else "create"
    options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
    command = ["micromamba", verb, *options, "--prefix", str(environment), *programs]
    return subprocess.run(command).returncode == 0


def build(pins: list[str], environment: Path) -> bool:
    python, receipt = environment / "bin" / "python", environment / "built-from.txt"
    wanted = "\n".join(pins) + "\n"
    if python.exists() and receipt.exists() and receipt.read_text() == wanted:
        print(f"{environment.name}: up to date")
        return True
    from_conda = [pin for pin in pins if pin.startswith(CONDA)]
    programs = [spec for line in from_conda for spec in line.removeprefix(CONDA).split()]
    packages = [pin for pin in pins if pin not in from_conda]
    print(f"{environment.name}: installing {', '.join(programs + packages)}", flush=True)
    receipt.unlink(missing_ok=True)
    if not create(environment, programs):
        return False
    install = [str(python), "-m", "pip", "install", "--quiet", *packages]
    # Byte-compiling every module takes longer than the install, and few are ever imported. But
    # where imports may not cache bytecode, each worker would compile torch's source again.
    install += [] if sys.dont_write_bytecode else ["--no-compile"]
    if subprocess.run(install).returncode != 0:
        return False
    receipt.write_text(wanted)
    return True


def main() -> int:
    known = sorted(path.stem for path in PINS.glob("*.txt"))
    parser = argparse.ArgumentParser(description=__doc__)
    usual = [name for name in known if not name.endswith("_cuda")]
    parser.add_argument("names", nargs="*", help=f"default: {', '.join(usual)}")
    names = parser.parse_args().names or usual
    if unknown := [name for name in names if name not in known and not RELEASE.fullmatch(name)]:
        choices = ", ".join([*known, "torch-X.Y.Z"])
        parser.error(f"unknown environment {unknown[0]!r}; choose from {choices}")
    root = Path(os.environ.get("FORCEBENCH_PEERS") or PINS.parent / ".peers")
    failed = [name for name in names if not build(pins_of(name), root / name)]
    if failed:
        print(f"could not build {', '.join(failed)}; run this again to resume", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
