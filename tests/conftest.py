import logging

import onnxruntime
import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seeded():
    """Weights and a model's sampled actions depend neither on the clock nor on earlier tests."""
    torch.manual_seed(0)
    onnxruntime.set_seed(0)


@pytest.fixture(autouse=True)
def untouched_log(caplog):
    """Commands set the package's log up, which must not reach the tests after them.

    They also cut it off from the root logger, where `caplog` listens, so it is passed on here.
    """
    logger = logging.getLogger("rltrain")
    relay = logging.Handler()
    relay.emit = lambda record: logger.propagate or caplog.handler.handle(record)
    logger.addHandler(relay)
    yield
    logger.setLevel(logging.NOTSET)
    logger.handlers.clear()
    logger.propagate = True


@pytest.fixture(autouse=True, scope="session")
def own_records_folder(tmp_path_factory):
    """Training records its runs in the user's folder, which the tests must leave alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RLTRAIN_HOME", str(tmp_path_factory.mktemp("home")))
        yield
