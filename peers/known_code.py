"""Record the code of the classes in each `known_code.txt`, as the peers' environments have it.

To add a class, write its `module:name` on a line of its own. Run this only for code that was read
against our kernels, and then run `make test-peers`. Rows of releases that are not installed stay.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from importlib import import_module
from importlib.metadata import packages_distributions, version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from forcebench.core.installation import environment_for, peer_python
from forcebench.integrations import PACKAGES
from forcebench.integrations.common.known import FILES, code_digest


def subclasses(kind: type[object]) -> Iterator[type]:
    """Some are made inside a function, and cannot be imported by their names."""
    for subclass in type.__subclasses__(kind):
        yield subclass
        yield from subclasses(subclass)


def print_rows() -> None:
    """In one environment, for the classes that it has."""
    installed = packages_distributions()
    names = {line.split()[0] for path in FILES for line in path.read_text().splitlines()}
    # In reverse, as e3nn 0.4.4 loads only with the switch that mace sets on import.
    for module in sorted({name.partition(":")[0] for name in names}, reverse=True):
        if module.partition(".")[0] in installed:
            import_module(module)
    variants: list[Any] = [nullcontext()]
    if "torchmdnet" in installed:  # whose functions are others where Warp is missing
        variants.append(import_module("forcebench.integrations.torchmd.plain_path").plain_path())
    for variant in variants:
        with variant:
            for kind in set(subclasses(object)):
                if (name := f"{kind.__module__}:{kind.__qualname__}") in names:
                    distribution = installed[name.partition(".")[0]][0]
                    print("row", name, code_digest(kind), distribution, version(distribution))


def rows_of(python: str) -> set[tuple[str, ...]]:
    with TemporaryDirectory() as scratch:
        environment = environment_for(python, 1, Path(scratch))
        printed = subprocess.check_output([python, __file__, "--here"], env=environment, text=True)
    return {tuple(line.split()[1:]) for line in printed.splitlines() if line.startswith("row ")}


def main() -> None:
    peers = sys.argv[1:] or sorted({package.peer for package in PACKAGES.values()})
    pythons = [sys.executable, *(str(peer_python(peer)) for peer in peers)]
    found = set().union(*map(rows_of, pythons))
    renewed = {(name, *release) for name, _, *release in found}
    for path in FILES:
        old = {tuple(line.split()) for line in path.read_text().splitlines()}
        new = {row for row in found if row[0] in {name for name, *_ in old}}
        kept = {row for row in old if len(row) > 1 and (row[0], *row[2:]) not in renewed}
        waiting = {row for row in old if len(row) == 1} - {row[:1] for row in new}
        path.write_text("".join(" ".join(row) + "\n" for row in sorted(new | kept | waiting)))


if __name__ == "__main__":
    print_rows() if sys.argv[1:] == ["--here"] else main()
