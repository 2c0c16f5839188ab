"""The ranks of `benchmark.py`. The first reads a request from each line, and answers in JSON."""

import json
import sys
import time
from typing import Any
from unittest.mock import patch

import numpy as np

from forcebench.integrations.lammps.session import start


def main() -> None:
    lmp = start(["-screen", "none", "-log", "none"])
    import torch
    from lammps.mliap import load_unified  # type: ignore[import-not-found]

    from forcebench.integrations.lammps.pair_style import PairStyle

    load_unified(style := PairStyle(torch.load("model.pt", weights_only=False)))
    lmp.file("in.lammps")
    while request := _next_request(style.comm):
        answer = _step(lmp, style.comm) if request == "step" else _exchange(lmp, style)
        if style.comm.rank == 0:
            print(json.dumps(answer), flush=True)
    lmp.close()


def _next_request(comm: Any) -> str:
    """The others sleep meanwhile: inside MPI they would spin, while other cells are timed."""
    line = sys.stdin.readline().strip() if comm.rank == 0 else ""
    arrived = comm.Ibarrier()
    while not arrived.Test():
        time.sleep(0.001)
    return comm.bcast(line)


def _step(lmp: Any, comm: Any) -> dict[str, float]:
    def own(name: str) -> Any:
        return lmp.numpy.extract_atom(name)[: lmp.extract_global("nlocal")]

    moves = np.load("moves.npy")
    own("x")[:] += moves[own("id") - 1]
    lmp.command("run 1 pre no post no")
    forces = np.zeros_like(moves)
    forces[own("id") - 1] = own("f")
    if (forces := comm.reduce(forces)) is not None:
        np.save("forces.npy", forces)
    return lmp.last_thermo()


def _exchange(lmp: Any, style: Any) -> dict[str, float]:
    """One step's exchanges, repeated alone so that no rank waits for another's layers."""
    exchange, seconds = style.exchange, []
    with patch.object(exchange, "fill", wraps=exchange.fill) as fill:
        lmp.command("run 1 pre no post no")
    layers = [call.args[0] for call in fill.call_args_list]
    for _ in range(5):
        style.comm.Barrier()
        began = time.perf_counter()
        for rows in layers:
            exchange.fill(rows)
            exchange.collect(rows)
        seconds.append(time.perf_counter() - began)
    ghosts = len(exchange.atom_of_row) - lmp.extract_global("nlocal")
    return {
        "exchanges": 2 * len(layers),
        "ghosts": ghosts,
        "exchange_bytes": 2 * ghosts * sum(rows[0].nbytes for rows in layers),
        "exchange_seconds": float(np.median(seconds)),
    }


if __name__ == "__main__":
    main()
