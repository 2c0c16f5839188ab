"""The `forcebench` command."""

import sys
import traceback
from collections.abc import Sequence
from pkgutil import resolve_name

from forcebench.cli.arguments import make_parser
from forcebench.runner.ending import exit_status

_COMMANDS = {
    **{name: f"run:{name}_command" for name in ("run", "bisect", "list")},
    **{name: f"results:{name}_command" for name in ("report", "plot", "compare", "merge")},
    **{name: f"export:{name}_command" for name in ("export", "audit")},
    "check": "check:check_command",
    "init": "init:init_command",
    "fetch": "fetch:fetch_command",
    "repro": "repro:repro_command",
    "launch": "launch:launch_command",
    "prepare-lammps": "lammps:prepare_command",
    "lmp": "lammps:lmp_command",
}


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    if arguments[:1] != ["bisect"]:
        return _dispatch(arguments)
    from forcebench.runner.bisect import ABORT

    # Whatever goes wrong on our side must stop git, which would take it for a bad commit.
    try:
        status = _dispatch(arguments)
    except SystemExit as stop:
        return ABORT if stop.code else 0
    except Exception:
        traceback.print_exc()
        return ABORT
    return ABORT if status == 2 else status


def _dispatch(arguments: list[str]) -> int:
    parser = make_parser()
    # argparse takes positionals in one stretch, but -m may stand between the overrides.
    options, rest = parser.parse_known_args(arguments)
    if rest and ("overrides" not in options or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    options.overrides = getattr(options, "overrides", []) + rest
    if folders := getattr(options, "config_dir", None):
        from forcebench.runner.catalog import add_folders

        add_folders(folders)
    # Each is imported only now, since most need neither torch nor pandas.
    return exit_status(lambda: resolve_name(f"{__name__}.{_COMMANDS[options.command]}")(options))
