import sys

import pytest
from hypothesis import settings

from mlpfast._engine import machine

# The same examples in every run, and no test that depends on a time.
settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def many_cores(monkeypatch):
    """Split work as many ways as a test asks for, however few CPUs this machine has."""
    monkeypatch.setattr(machine, "machine_cores", lambda: machine.MOST_THREADS)


def pytest_runtest_setup(item):
    if sys.platform == "win32" and item.get_closest_marker("posix"):
        pytest.skip("not on Windows")
