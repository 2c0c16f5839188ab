"""What the `cases.py` scripts share. They run in a package's environment, which has no pytest."""

import contextlib
import copy
import io
import re
import sys
import traceback

import torch

from forcebench import accelerate
from forcebench.errors import InputError
from forcebench.verify.comparison import relative_errors
from forcebench.verify.tolerances import tolerance


@contextlib.contextmanager
def saying(*expected):
    """forcebench prints one line for each of these, and no other."""
    with contextlib.redirect_stderr(printed := io.StringIO()):
        yield
    lines = [line for line in printed.getvalue().splitlines() if line.startswith("forcebench: ")]
    assert len(lines) == len(expected) and all(map(str.__contains__, lines, expected)), lines


@contextlib.contextmanager
def refused(pattern):
    try:
        yield
    except InputError as error:
        assert re.search(pattern, str(error)), error
    else:
        raise AssertionError(f"nothing was refused, where {pattern!r} was expected")


def everything(model, outputs):
    """The outputs, and the gradients of a loss on all of them."""
    given = {name: x for name, x in outputs.items() if x is not None and x.numel()}
    terms = [x.square().sum() for x in given.values() if x.requires_grad]
    if terms and model.training:
        model.zero_grad()
        sum(terms).backward()
        weights = model.named_parameters()
        given |= {f"gradients/{k}": x.grad for k, x in weights if x.grad is not None and x.numel()}
    return {name: x.detach().clone() for name, x in given.items()}


def assert_equal(found, expected, dtype=torch.float64):
    kinds = [{name: (x.shape, x.dtype) for name, x in side.items()} for side in (found, expected)]
    assert kinds[0] == kinds[1], kinds[0].items() ^ kinds[1].items()
    errors = relative_errors(found, {name: x.double() for name, x in expected.items()}, dtype)
    assert all(error <= tolerance(name, dtype) for name, error in errors.items()), errors


def assert_as_plain(model, results, said, dtype):
    """`results(model)` stay as they are under `accelerate`: twice in training, then in eval."""
    plain = copy.deepcopy(model)
    with saying(*said):
        accelerate(model)
        for training in (True, True, False):
            assert_equal(results(model.train(training)), results(plain.train(training)), dtype)


def main(names):
    """Runs every case, or those that the command line names, and fails if any did."""
    failed = False
    for name, case in names.items():
        if name.startswith("check_") and name in (sys.argv[1:] or names):
            print(name, flush=True)
            torch.manual_seed(0)
            torch.set_default_dtype(torch.float64)
            try:
                case()
            except Exception:
                traceback.print_exc()
                failed = True
    sys.exit(failed)
