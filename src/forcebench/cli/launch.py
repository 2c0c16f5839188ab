"""`forcebench launch`."""

from argparse import Namespace

from forcebench.accelerating.launching import launch


def launch_command(options: Namespace) -> int:
    launch(options.program, options.arguments, options.strategy, options.strict)
