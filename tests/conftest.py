import logging
import logging.handlers
import signal
import sys

import numpy as np
import pytest
from support.command_line import cli  # noqa: F401 (a fixture)
from support.optional_torch import HAS_TORCH, torch
from support.values import RNG

# pytest shows the operands of a failed `assert` only in test files and the modules listed here.
pytest.register_assert_rewrite(
    "support.derivatives", "support.language_cases", "support.pass_cases", "support.scalars"
)

# What the tests compare relight with, and an environment may lack.
ORACLES = ("torch", "scipy", "mpmath")


def pytest_configure(config):
    # A background job starts with it ignored, and the tests of Ctrl-C would then never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if HAS_TORCH:
        config.addinivalue_line("filterwarnings", "ignore::torch.jit.TracerWarning")


class SkippedWithoutOracle(pytest.Module):
    def collect(self):
        try:
            return super().collect()
        except self.CollectError as error:
            cause = error.__cause__
            if isinstance(cause, ModuleNotFoundError) and cause.name in ORACLES:
                pytest.skip(f"needs {cause.name}")
            raise


def pytest_pycollect_makemodule(module_path, parent):
    return SkippedWithoutOracle.from_parent(parent, path=module_path)


@pytest.fixture
def no_outlining(monkeypatch):
    """For tests of plans, on programs that would otherwise be left to a host program."""
    monkeypatch.setattr("relight.native.dispatch.dispatcher._MOST_DEPTH", 0)


@pytest.fixture(autouse=True, scope="session")
def temporary_code_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RELIGHT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def internal_faults():
    """The Python engine answers when compiling goes wrong, which would hide that from a test.

    A test that causes such a fault on purpose empties this list.
    """
    logger, handler = (
        logging.getLogger("relight.faults"),
        logging.handlers.BufferingHandler(sys.maxsize),
    )
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    yield handler.buffer
    logger.removeHandler(handler)
    for record in handler.buffer:
        raise AssertionError(record.getMessage()) from record.exc_info[1]


@pytest.fixture(autouse=True)
def seeded_values():
    RNG.bit_generator.state = np.random.default_rng(0).bit_generator.state
    if HAS_TORCH:
        torch.manual_seed(0)
