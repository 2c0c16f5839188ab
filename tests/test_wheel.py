"""The wheel, in an environment of its own outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

from forcebench.records import read_records

ROOT = Path(__file__).parents[1]
FOLDERS = {"src/forcebench": "", "analysis": "analysis", "configs": "configs", "models": "models"}


def test_the_installed_wheel_runs_the_smoke_suite_and_reports(tmp_path):
    source, work = tmp_path / "source", tmp_path / "work"
    expected = set()
    for folder, inside in FOLDERS.items():
        copy = shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
        files = (path.relative_to(copy) for path in copy.rglob("*") if path.is_file())
        expected |= {Path("forcebench", inside, path).as_posix() for path in files}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run(
        [*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", work, source], check=True
    )
    shutil.rmtree(source)
    (wheel,) = work.glob("*.whl")
    assert expected <= set(zipfile.ZipFile(wheel).namelist())

    # It borrows this environment's packages by path, which leaves out the editable forcebench.
    venv.create(home := tmp_path / "environment")
    subprocess.run(
        [*pip, "--python", home / "bin/python", "install", "--no-deps", wheel], check=True
    )
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    variables |= {"FORCEBENCH_CACHE": str(tmp_path / "cache"), "TMPDIR": str(tmp_path)}
    for arguments in (["run", "suite=smoke", "min_seconds=0"], ["report", "results/local"]):
        subprocess.run([home / "bin/forcebench", *arguments], cwd=work, env=variables, check=True)
    records = read_records(work / "results/local")
    assert [(one["status"], one["environment"]["commit"]) for one in records] == [("ok", None)] * 5
    assert list((tmp_path / "cache/kernels").glob("*.so"))
    assert (work / "results/local/site/index.html").exists()
