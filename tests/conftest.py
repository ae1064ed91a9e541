import logging

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def untouched_log():
    """Commands set the package's log up, which must not reach the tests after them."""
    yield
    logger = logging.getLogger("rltrain")
    logger.setLevel(logging.NOTSET)
    logger.handlers.clear()
