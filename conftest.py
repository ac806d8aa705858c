"""`pytest` runs the tests; `pytest --benchmark` runs the benchmarks instead."""

import os

import pytest

import mlpfast


def pytest_addoption(parser):
    parser.addoption("--benchmark", action="store_true", help="run benchmarks/ instead of tests/")


def pytest_ignore_collect(collection_path, config):
    wanted = "benchmarks" if config.getoption("--benchmark") else "tests"
    return True if collection_path.parent == config.rootpath and collection_path.name != wanted else None


def full_data_set(load):
    # An explicit path never downloads.
    if "MLPFAST_DATA" not in os.environ:
        pytest.skip("set MLPFAST_DATA to a folder that holds mnist/ and fashion-mnist/")
    return load(os.environ["MLPFAST_DATA"])


@pytest.fixture(scope="session")
def mnist():
    return full_data_set(mlpfast.datasets.load_mnist)


@pytest.fixture(scope="session")
def fashion_mnist():
    return full_data_set(mlpfast.datasets.load_fashion_mnist)
