import gc
import logging
from functools import cache
from importlib import metadata
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from forcebench.runner.launchers import _logging_restored

# pytest gives a handler to each logger that does not propagate, and for a handler of this one
# torch prints every graph that it traces.
logging.getLogger("torch.__trace").propagate = True


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    # A cell collects garbage several times, and would walk all that was ever imported each time.
    gc.collect()
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()


@pytest.fixture(autouse=True)
def no_log_handler_outlives_its_test():
    """A handler would write to a closed stream, in whichever test the same process runs next."""
    with _logging_restored():
        yield


@pytest.fixture(scope="session", autouse=True)
def cells_in_this_process_skip_what_none_of_them_tests():
    """The installed packages are read once, and the product that rates the machine is small.

    A cell in a process of its own does both in full.
    """

    def distributions():
        return [SimpleNamespace(name=x.name, version=x.version) for x in metadata.distributions()]

    read_once = Mock(
        wraps=metadata,
        distributions=cache(distributions),
        version=cache(metadata.version),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("forcebench.worker.environment.metadata", read_once)
        patch.setattr("forcebench.targets.Target.matmul_size", 64)
        yield
