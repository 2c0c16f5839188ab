"""How a command ends: its status, and one message for bad input."""

import errno
import signal
import sys
from collections.abc import Callable

from forcebench.errors import InputError


def exit_status(command: Callable[[], int]) -> int:
    """The command's status; 2 and one message for bad input, 130 if it is interrupted."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return command()
    except (InputError, OSError) as error:
        print(f"forcebench: {_message(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("forcebench: interrupted; the same command resumes", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous)


def _message(error: BaseException) -> str:
    cause = error if isinstance(error, OSError) else error.__cause__
    if not isinstance(cause, OSError) or cause.errno not in (errno.ENOSPC, errno.EDQUOT):
        return str(error)
    where = f" at {cause.filename}" if cause.filename else ""
    return f"the disk is full{where}. No finished record is lost: make room, and run this again"
