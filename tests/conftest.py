import pytest

from mlpfast import _machine


@pytest.fixture(autouse=True)
def many_cores(monkeypatch):
    """Split work as many ways as a test asks for, however few CPUs this machine has."""
    monkeypatch.setattr(_machine, "machine_cores", lambda: _machine.MOST_THREADS)
