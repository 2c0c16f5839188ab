"""Times mace-torch's own `get_hessian` beside ours, on the same weights: `make bench-hessian`.

It writes a record for each heap into the folder that is given, and keeps those that are there.
The package takes minutes, so it runs once. On a warm heap its batches of rows grow past 24 GB, so
there it takes its own fallback, which computes one row at a time.
"""

# mypy: disable-error-code="import-not-found"

import subprocess
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import torch
from ase import Atoms

import forcebench
from forcebench.core.installation import WARM_HEAP, environment_for, peer_python
from forcebench.core.machine import machine_label
from forcebench.records import write_json
from forcebench.systems.water import water
from forcebench.verify.comparison import largest
from forcebench.verify.tolerances import FLOAT32_FLOOR_SECOND_ORDER
from forcebench.worker.load import LoadMeter

ATOMS, THREADS, STRATEGIES = 96, 2, ("custom_op", "tabulated")


def _box() -> Atoms:
    (frame,) = water(ATOMS).frames
    return Atoms(frame.numbers, frame.positions, cell=frame.cell, pbc=True)


def _timed(compute: Callable[[Atoms], Any]) -> dict[str, Any]:
    atoms = _box()
    compute(atoms[:3])  # builds the kernels, or lets TorchScript settle
    load, start = LoadMeter(), perf_counter()
    matrix = torch.as_tensor(compute(atoms)).reshape(3 * ATOMS, -1)
    return {"seconds": perf_counter() - start, "matrix": matrix, **load.fields()}


def theirs(folder: Path, heap: str) -> None:
    """Runs in the package's environment, and leaves the model and a float64 product too."""
    from mace.calculators import MACECalculator
    from mace.modules import utils

    from forcebench.integrations.mace.benchmark import UpstreamMACE

    way = "get_hessian"
    if heap == "warm":
        way, utils.compute_hessians_vmap = f"{way}, by rows", utils.compute_hessians_loop
    torch.manual_seed(0)
    subject = UpstreamMACE([1, 8])
    torch.save(subject.network, folder / "mace.model")
    calculator = MACECalculator(models=subject.network, device="cpu", default_dtype="float32")
    run = _timed(calculator.get_hessian)
    torch.set_default_dtype(torch.float64)
    batch = forcebench.Batch.from_atoms(_box(), subject.cutoff)
    positions, direction = batch.positions.requires_grad_(), torch.randn(ATOMS, 3)
    forces = forcebench.prepare(subject.double(), "eager")(batch.moved(positions))["forces"]
    (product,) = torch.autograd.grad(forces, positions, -direction)
    torch.save(({way: run}, direction.flatten(), product.flatten()), folder / "runs.pt")


def ours(folder: Path, heap: str) -> None:
    from forcebench.checkpoints import import_checkpoint

    runs, direction, product = torch.load(folder / "runs.pt")
    frames = [_box()[:6]]
    model = import_checkpoint(folder / "mace.model", "mace", frames, trust=True)
    for strategy in STRATEGIES:
        runs[strategy] = _timed(partial(forcebench.hessian, model, strategy=strategy))
    torch.save((runs, direction, product), folder / "runs.pt")


def measure(path: Path, heap: str) -> None:
    from forcebench.runner.provenance import revision

    with TemporaryDirectory() as scratch:
        for side, python in (("theirs", str(peer_python("mace"))), ("ours", sys.executable)):
            print(f"timing {side} on the {heap} heap", file=sys.stderr, flush=True)
            environment = environment_for(python, THREADS, Path(scratch))
            environment |= WARM_HEAP if heap == "warm" else {}
            subprocess.run([python, __file__, side, heap, scratch], env=environment, check=True)
        runs, direction, product = torch.load(Path(scratch) / "runs.pt")
    for name, run in runs.items():
        run["error"] = largest(run.pop("matrix").double() @ direction - product) / largest(product)
        if not run["error"] <= FLOAT32_FLOOR_SECOND_ORDER:
            sys.exit(f"the Hessian of {name} is wrong, by {run['error']:.1e}")
    record = {"atoms": ATOMS, "threads": THREADS, "allocator": heap, "runs": runs}
    record["machine"] = machine_label()
    record |= dict(zip(("commit", "dirty"), revision(), strict=True))
    record["date"] = datetime.now(UTC).isoformat(timespec="seconds")
    write_json(path, record)


if __name__ == "__main__":
    match sys.argv[1:]:
        case [side, heap, folder]:
            {"theirs": theirs, "ours": ours}[side](Path(folder), heap)
        case [folder]:
            for heap in ("warm", "stock"):
                if not (path := Path(folder) / f"mace-{heap}.json").exists():
                    measure(path, heap)
        case _:
            sys.exit("name one folder, for the records")
