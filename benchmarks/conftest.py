"""Record the machine with each saved run, and close `pytest --benchmark` with the ladder's table."""

from functools import cache

import pytest

from mlpfast.bench.machine import describe, machine_facts
from mlpfast.bench.report import ladder_table

ROWS = pytest.StashKey[list]()
facts = cache(machine_facts)


@pytest.fixture
def ladder_rows(pytestconfig):
    return pytestconfig.stash.setdefault(ROWS, [])


@pytest.hookimpl(optionalhook=True)
def pytest_benchmark_update_machine_info(machine_info):
    machine_info["mlpfast"] = facts()


@pytest.hookimpl(wrapper=True)
def pytest_terminal_summary(terminalreporter, config):
    yield  # pytest-benchmark's tables come first
    if rows := config.stash.get(ROWS, None):
        terminalreporter.section("the ladder")
        terminalreporter.write_line(f"{describe(facts())}\n\n{ladder_table(rows, facts()['peak_gflops'])}")
