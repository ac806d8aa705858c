"""The pool with more real threads than cores. ThreadSanitizer runs these too: see tools/check_engine.sh."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from networks import parameters, random_data, random_network, same_bits
from test_thread_plans import CASES, container_for

from mlpfast import _engine


@pytest.fixture(autouse=True)
def restore_cores():
    yield
    random_network([1, 2])  # a new network counts the cores again


def prepare(sizes, batch, density, threads):
    net = random_network(sizes, threads=threads, dropout=0.2, backend="fused")
    X, y = random_data(net, batch + 1, density)
    return net, container_for(density)(X), y, batch


def results(net, X, y, batch):
    net.fit(X, y, epochs=2, batch_size=batch)
    return [*parameters(net), net.logits(X), net.logits(X[:3]), net.jacobian(X[:2])]


def results_on(cores, *case):
    job = prepare(*case)
    _engine.set_cores(cores)
    return results(*job)


@pytest.mark.parametrize("threads", [2, 5, 16])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_real_threads_change_no_bit(case, threads):
    assert same_bits(results_on(threads, *case, threads), results_on(1, *case, threads))


def test_callers_compete_for_a_pool_that_falls_asleep():
    cases = [(*case, 4) for case in (CASES[0], CASES[3], CASES[6], CASES[12])]
    expected = [results_on(1, *case) for case in cases]
    with ThreadPoolExecutor(len(cases)) as callers:
        for cores in (2, 8, 3):
            jobs = [prepare(*case) for case in cases]
            _engine.set_cores(cores)
            time.sleep(0.01)
            assert all(map(same_bits, callers.map(lambda job: results(*job), jobs), expected, strict=True))
