"""`forcebench prepare-lammps` and `forcebench lmp`."""

import os
import signal
from argparse import Namespace

from forcebench.errors import InputError
from forcebench.integrations.lammps.session import run_input, start


def prepare_command(options: Namespace) -> int:
    if options.out.suffix not in (".pt", ".pth"):
        raise InputError(f"{options.out.name} must end in .pt, or LAMMPS does not open it")
    import torch

    from forcebench.checkpoints.for_lammps import write_for_lammps
    from forcebench.integrations.lammps.pair_style import PairStyle

    dtype = options.dtype and getattr(torch, options.dtype)
    model = write_for_lammps(options.checkpoint, options.out, options.trust, dtype, options.head)
    print(f"pair_style mliap unified {options.out} 0")
    print(f"pair_coeff * * ...  # each type's element: {' '.join(PairStyle(model).element_types)}")
    return 0


def lmp_command(options: Namespace) -> int:
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # as LAMMPS has it; torch would take every core
    for stop in (signal.SIGINT, signal.SIGTERM):  # Python's handlers wait for LAMMPS to return
        signal.signal(stop, signal.SIG_DFL)
    lmp = start(options.arguments)
    import torch

    from forcebench.checkpoints.for_lammps import pair_style

    torch.serialization.add_safe_globals([pair_style])
    return run_input(lmp)
