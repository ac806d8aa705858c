"""Record the machine with each saved run, and close `pytest --benchmark` with a table of the backends."""

from functools import cache

import pytest

from mlpfast._bench import describe, machine_facts, results_table

ROWS = pytest.StashKey[list]()
facts = cache(machine_facts)


@pytest.fixture
def results(pytestconfig):
    return pytestconfig.stash.setdefault(ROWS, [])


@pytest.hookimpl(optionalhook=True)
def pytest_benchmark_update_machine_info(machine_info):
    machine_info["mlpfast"] = facts()


@pytest.hookimpl(wrapper=True)
def pytest_terminal_summary(terminalreporter, config):
    yield  # pytest-benchmark's tables come first
    if rows := config.stash.get(ROWS, None):
        terminalreporter.section("backends")
        terminalreporter.write_line(f"{describe(facts())}\n\n{results_table(rows, facts()['peak_gflops'])}")
