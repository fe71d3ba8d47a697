import pytest

from tests.conftest import open_link
from tests.runtime.radio.recorded import TEXTS


@pytest.fixture(scope="module")
def link(shipped):
    return open_link(shipped, "onnx-fp32")


@pytest.fixture(scope="module")
def sent(link):
    return link.transmit(TEXTS)
