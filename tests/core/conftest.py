import pytest

import ulna


@pytest.fixture(autouse=True)
def a_services_limits(monkeypatch):
    """What is refused then does not depend on this machine's memory."""
    monkeypatch.setattr(ulna.limits, "_tensor_bytes", 1 << 30)
    monkeypatch.setattr(ulna.limits, "_arena_bytes", 4 << 30)
    monkeypatch.setattr(ulna.limits, "work", 1 << 41)
