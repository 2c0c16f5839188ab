"""LAMMPS as a library of this process, where the pair style can ask it for what ML-IAP omits."""

# mypy: disable-error-code="import-not-found"

import ctypes
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from types import TracebackType
from typing import Any

from forcebench.core.progress import say
from forcebench.errors import InputError, Unavailable, Unsupported

_INSTALL = "micromamba install -c conda-forge 'lammps=*=cpu*openmpi*' mpi4py"


def on_this_machine(ranks: int) -> list[str]:
    """Open MPI's command for ranks that talk through shared memory alone, in a container too."""
    transport = ["--mca", "pml", "ob1", "--mca", "btl", "self,sm"]
    placement = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    return ["mpirun", *transport, *placement, "-n", str(ranks)]


def start(arguments: Sequence[str]) -> Any:
    """A `lammps.lammps` with lmp's flags. From here on, an error on one rank ends all ranks.

    Call it before torch is imported.
    """
    # The order matters. torch's wheel would load the system's C++ library, too old for conda's
    # LAMMPS; and once LAMMPS is loaded, its BLAS would take the place of torch's, and crash.
    with suppress(OSError):
        ctypes.CDLL("libstdc++.so.6")
    from forcebench.integrations.lammps.pair_style import PairStyle

    try:
        import lammps
        from lammps import mliap
        from mpi4py import MPI

        lmp = lammps.lammps(cmdargs=list(arguments))
    except (ImportError, OSError) as error:
        raise InputError(f"this Python needs LAMMPS and mpi4py ({error}): {_INSTALL}") from None
    except RuntimeError:
        raise InputError(f"LAMMPS did not start with the flags {' '.join(arguments)}") from None
    needs = {name: lmp.has_package(name) for name in ("ML-IAP", "PYTHON")}
    if lacking := [name for name, has in (needs | {"MPI": lmp.has_mpi_support}).items() if not has]:
        raise InputError(f"this LAMMPS was built without {' and '.join(lacking)}: {_INSTALL}")
    mliap.activate_mliappy(lmp)
    if lmp.has_package("KOKKOS"):
        mliap.activate_mliappy_kokkos(lmp)
    PairStyle.lammps, PairStyle.comm = lmp, lmp.get_mpi_comm().Dup()

    def end_all(kind: type, error: BaseException, trace: TracebackType | None) -> None:
        lmp.flush_buffers()
        if isinstance(error, InputError | Unavailable | Unsupported | OSError):
            say(str(error))
        else:
            traceback.print_exception(error)
        MPI.COMM_WORLD.Abort(1)

    # ML-IAP prints a Python error through this hook, and would then wait for the other ranks.
    sys.excepthook = end_all
    return lmp


def run_input(lmp: Any) -> int:
    """Runs the file of `-in`, or else the standard input, and gives lmp's exit status."""
    from lammps.core import ExceptionCheck, MPIAbortException
    from mpi4py import MPI

    try:
        with ExceptionCheck(lmp):
            lmp.lib.lammps_file(lmp.lmp, None)
    except Exception as error:  # LAMMPS has printed it
        lmp.flush_buffers()
        if not isinstance(error, MPIAbortException):  # every rank of the partition has it
            lmp.get_mpi_comm().Barrier()
        if MPI.COMM_WORLD.size > 1:
            MPI.COMM_WORLD.Abort(1)
        return 1
    finally:
        lmp.close()
    return 0
