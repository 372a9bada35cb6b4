import functools
import os

import pytest

# Tiny models gain nothing from threads, and the tests run several processes at once.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["TOKENIZERS_PARALLELISM"] = "false"


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """`tiny("bart")` is the folder of a tiny BART."""
    from tests.tiny import build

    return functools.cache(lambda family: build(family, tmp_path_factory.mktemp(family)))
