"""Runs the pitfalls and each family's training under releases of torch: `make bench-releases`.

Each release gets an environment in `.peers`, and a results folder of its own. A second run resumes.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from forcebench.core.installation import peer_python
from forcebench.runner.cells import plan

TRAINING = (
    "model=mace_small,tensornet_small,schnet_small,deepmd_small,pme_small",
    *("strategy=custom_op_compile", "task=train", "system=water", "system.atoms=24"),
    "min_seconds=0.1",
)
SURPRISE = 1  # an outcome that was not declared, which is what this looks for


def pitfalls() -> tuple[str, ...]:
    """Without the packages' models, whose environments fix their own torch."""
    models = (cell.config["model"] for cell in plan([{"suite": "pitfalls"}]))
    own = dict.fromkeys(model["name"] for model in models if not model.get("peer"))
    return "suite=pitfalls", f"model={','.join(own)}"


def run(release: str, out: Path) -> int:
    name = f"torch-{release}"
    build = [sys.executable, str(Path(__file__).with_name("build.py")), name]
    if status := subprocess.run(build).returncode:
        return status
    command = [str(Path(sys.executable).with_name("forcebench")), "run", "-m"]
    command += [f"python={peer_python(name)}", f"out={out / release}"]
    for cells in (TRAINING, pitfalls()):
        if (status := subprocess.run([*command, *cells]).returncode) not in (0, SURPRISE):
            return status
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("releases", nargs="+", help="such as 2.12.1")
    options = parser.parse_args()
    failed = [release for release in options.releases if run(release, options.out)]
    if failed:
        print(f"not finished for torch {', '.join(failed)}; run this again", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
