"""`forcebench repro`."""

from argparse import Namespace
from functools import partial

from forcebench.repro import repro


def repro_command(options: Namespace) -> int:
    repro(options.record, options.overrides, options.out, partial(print, flush=True))
    return 0
