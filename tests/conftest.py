import os

# Two test processes share two cores, and spinning BLAS threads would starve each other.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import re

import pytest

from faultlens import demo
from harness import SHARED, fitted, serving, trained


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the outside data sets; set FAULTLENS_SHARED to their folder")
    return SHARED


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server"), "--demo") as running:
        yield running
        assert "Traceback" not in running.log.read_text()


@pytest.fixture
def client(server):
    return server.client


@pytest.fixture
def model(request):
    """The address of a model that no other test uses."""
    return "/v1/models/" + re.sub(r"[^A-Za-z0-9]+", "-", request.node.name)[:100]


@pytest.fixture(scope="session")
def melt():
    return fitted(demo.NORMAL)


@pytest.fixture(scope="session")
def trained_melt(melt):
    return trained(melt, demo.SIMULATED_FAULTS)
