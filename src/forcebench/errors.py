"""Failures that have a cause to name, and so need no traceback."""


class InputError(ValueError):
    """A config, file or argument is wrong. The command line exits with status 2."""


class Unsupported(RuntimeError):
    """This combination cannot work, on any machine."""


class Unavailable(RuntimeError):
    """This machine lacks something. The message says what to install."""


class WrongDerivative(RuntimeError):
    """A compiled or exported model disagrees with eager autograd, so its results are withheld."""
