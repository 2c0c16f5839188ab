"""Make the small pack's environments on top of this interpreter's packages, without pip.

`run.sh` starts it in the unpacked checkout, with the folder of the archives.
"""

import shutil
import site
import subprocess
import sys
import tarfile
import tomllib
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
UNPACKED = ROOT / ".peers" / "archives"


def unpack(archive: Path) -> None:
    folder = UNPACKED / archive.name.removesuffix(".tar.xz")
    if not folder.exists():
        with tarfile.open(archive) as files:
            files.extractall(partial := folder.with_suffix(".partial"), filter="data")
        partial.rename(folder)


def make_environment(folder: Path, first: list[Path]) -> Path:
    """Its own archives come before the machine's packages: mace-torch needs an older e3nn."""
    venv.create(folder, symlinks=True)
    paths = [*first, *site.getsitepackages(), UNPACKED / "common"]
    packages = next(folder.glob("lib/python*/site-packages"))
    (packages / "pack.pth").write_text("".join(f"{path}\n" for path in paths), encoding="utf-8")
    return folder / "bin" / "python"


def make_peer(name: str, archives: list[str], module: str) -> None:
    if (receipt := ROOT / ".peers" / name / "imported.txt").exists():
        return
    python = make_environment(receipt.parent, [UNPACKED / archive for archive in archives])
    done = subprocess.run([python, "-c", f"import {module}"], capture_output=True, text=True)
    if done.returncode:
        shutil.rmtree(receipt.parent)
        print(f"{name} is left out: {done.stderr.strip().splitlines()[-1]}", file=sys.stderr)
    else:
        receipt.write_text(module, encoding="utf-8")


def main() -> None:
    plan = tomllib.loads((ROOT / "peers" / "small.toml").read_text(encoding="utf-8"))
    for name in ("analysis", "configs", "models"):  # where a wheel has them
        if not (link := ROOT / "src" / "forcebench" / name).exists():
            link.symlink_to(ROOT / name)
    (ROOT / ".git" / "info").mkdir(exist_ok=True)
    (ROOT / ".git" / "info" / "exclude").write_text(
        "/src/forcebench/analysis\n/src/forcebench/configs\n/src/forcebench/models\n"
    )
    make_environment(ROOT / ".venv", [ROOT / "src"])
    with ThreadPoolExecutor() as pool:
        list(pool.map(unpack, Path(sys.argv[1]).glob("*.tar.xz")))
        peers = plan["environments"].items()
        list(pool.map(lambda peer: make_peer(peer[0], **peer[1]), peers))


if __name__ == "__main__":
    main()
