"""`forcebench fetch`."""

from argparse import Namespace
from functools import partial

from forcebench.runner.fetch import fetch


def fetch_command(options: Namespace) -> int:
    fetch(options.directory, options.overrides, options.mirror, partial(print, flush=True))
    return 0
