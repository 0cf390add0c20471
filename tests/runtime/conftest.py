import pytest

from tests.conftest import require_device


@pytest.fixture(scope="session", params=["cpu", "reference", "opencl"])
def backend(request):
    require_device(request.param)
    return request.param
