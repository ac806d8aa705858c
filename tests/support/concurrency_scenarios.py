"""What test_concurrency.py runs, one function to a process. The arguments are its name and its own."""

import importlib
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import mlpfast
from mlpfast import _engine
from mlpfast._engine import machine

X = np.random.default_rng(0).random((512, 256), np.float32)
y = X[:, :4].argmax(axis=1)


def network(backend, seed=0, threads=2):
    net = mlpfast.MLP([256, 256, 4], backend=backend, seed=seed, threads=threads)
    _engine.set_cores(threads)  # real workers, however few cores this machine has
    return net


def step(net, epochs=1):
    return net.fit(X, y, epochs=epochs, batch_size=128)


def predictions(net):
    return net.predict_proba(X).tobytes()


def trained_predictions(backend, seed=0, threads=2):
    return predictions(step(network(backend, seed, threads), 3))


def at_once(jobs):
    start = threading.Barrier(len(jobs))

    def run(job):
        start.wait()
        return job()

    sys.setswitchinterval(1e-4)
    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(run, jobs))


def in_the_background(net, job):
    """Returns once a daemon thread is repeating the job."""
    begun = threading.Event()

    def repeat():
        while True:
            job(net)
            begun.set()

    threading.Thread(target=repeat, daemon=True).start()
    begun.wait()


def unless_refused(job, *arguments):
    try:
        return job(*arguments)
    except RuntimeError as error:
        if "being trained" not in str(error):
            raise
    time.sleep(0.001)
    return None


def many_threads_predict_on_one_network(backend):
    net = step(network(backend))

    def ask(rows):
        results = net.predict_proba(X[:rows]), net.jacobian(X[rows]), net.gradients(X[:rows], y[:rows])[0][0]
        return [result.tobytes() for result in results]

    counts = [1 + 17 * thread for thread in range(16)]
    alone = [[ask(rows)] * 10 for rows in counts]
    assert at_once([lambda rows=rows: [ask(rows) for _ in range(10)] for rows in counts]) == alone


def separate_networks_train_at_once(backend):
    jobs = [lambda seed=seed: trained_predictions(backend, seed) for seed in range(8)]
    assert at_once(jobs) == [job() for job in jobs]


def racing_with_a_fit_is_right_or_refused(backend):
    reference, net, finished = network(backend), network(backend), []
    whole_states = [predictions(reference)] + [predictions(step(reference)) for _ in range(20)]

    seen = {"predicted": set(), "saved": set()}

    def train():
        for _ in range(10):
            counts = {name: len(states) for name, states in seen.items()}
            while unless_refused(step, net) is None:
                pass
            # Leave the watchers a gap, so that each of them gets through between fits.
            deadline = time.monotonic() + 2
            while any(len(seen[name]) == counts[name] for name in seen) and time.monotonic() < deadline:
                time.sleep(0.001)
        finished.append(True)

    def watch(name, look):
        while len(finished) < 2:
            if (state := unless_refused(look)) is not None:
                seen[name].add(whole_states.index(state))

    def saved():
        with tempfile.TemporaryDirectory() as folder:
            net.save(Path(folder, "net"))
            return predictions(mlpfast.MLP.load(Path(folder, "net"), threads=2, backend=backend))

    at_once(
        [train, train, lambda: watch("predicted", lambda: predictions(net)), lambda: watch("saved", saved)]
    )
    assert min(map(len, seen.values())) >= 5, seen
    assert predictions(net) == whole_states[-1]


def old_or_new_or_refused(net, change):
    """`change(0)` and `change(1)` each give the network a state of its own."""
    whole_states, seen, finished = [], [], threading.Event()
    for version in (0, 1):
        change(version)
        whole_states.append(predictions(net))

    def assign():
        for count in range(100):
            change(count % 2)
            before = len(seen)
            time.sleep(0.0005 * (count % 5))
            # On a slow CPU no prediction fits into those gaps, so every fifth lasts until one has.
            while count % 5 == 4 and len(seen) == before and not finished.is_set():
                time.sleep(0.001)

    def watch():
        while not finished.is_set():
            if (state := unless_refused(predictions, net)) is not None:
                seen.append(whole_states.index(state))

    def then_finish(job):
        try:
            job()
        finally:
            finished.set()

    at_once([lambda job=job: then_finish(job) for job in (assign, watch, watch)])
    assert set(seen) == {0, 1}


def assigning_weights_gives_old_or_new_predictions_or_a_refusal(backend):
    net = network(backend)
    versions = [[sign * matrix for matrix in net.weights] for sign in (1, -1)]
    old_or_new_or_refused(net, lambda version: setattr(net, "weights", versions[version]))


def scalings_are_replaced_and_freed_under_threads_that_predict(backend):
    net = network(backend)

    def change(version):
        net.copy_from(network(backend).fit(X[:64] * 10 ** (1 + version) + 5, y[:64], epochs=1))

    old_or_new_or_refused(net, change)


def fork_while_other_threads_train(backend):
    idle, busy = step(network(backend)), network(backend)
    expected = predictions(idle), trained_predictions(backend)
    in_the_background(busy, lambda net: step(net, 5))
    for _ in range(2):
        in_the_background(idle, lambda net: net.predict(X[:8]))
    for attempt in range(200):
        if (child := os.fork()) == 0:
            signal.alarm(30)
            if attempt % 40:  # a lock is seldom held, so most children are quick ones
                os._exit(idle.predict(X[:8]).size != 8)
            unless_refused(predictions, busy)
            os._exit((predictions(idle), trained_predictions(backend)) != expected)
        assert os.waitpid(child, 0)[1] == 0


def train_a_copy(net):
    return predictions(step(net))


def multiprocessing_by_fork_and_spawn(backend):
    net, results = step(network(backend)), []
    methods = {"fork", "spawn"} & {*multiprocessing.get_all_start_methods()}
    for method in sorted(methods):
        with multiprocessing.get_context(method).Pool(2) as pool:
            results += pool.map(train_a_copy, [net, net], chunksize=1)
    assert results == [predictions(step(net))] * 2 * len(methods)


def exit_while_daemon_threads_work(backend):
    in_the_background(network(backend), lambda net: step(net, 5))
    for seed in range(3):
        wide = mlpfast.MLP([256, 2048, 2048, 4], backend=backend, seed=seed)
        in_the_background(wide, lambda net: net.predict(X))


def sixteen_threads_on_two_cores(backend):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    net = network(backend, threads=16)
    _engine.set_cores(1)
    one_worker = predictions(step(net, 3))
    before = len(os.listdir("/proc/self/task"))
    assert trained_predictions(backend, threads=16) == one_worker
    assert len(os.listdir("/proc/self/task")) > before + 1


def idle_workers_sleep(backend):
    def other_threads():
        tasks = [task for task in Path("/proc/self/task").iterdir() if task.name != str(os.getpid())]
        lines = [line for task in tasks for line in (task / "status").read_text().splitlines()]
        return [line for line in lines if line.startswith("State") or "ctxt_switches" in line]

    net, before = network(backend), other_threads()
    predictions(step(net))
    assert len(other_threads()) > len(before)
    # A spinning thread is never asleep, and a polling one keeps adding context switches.
    for _ in range(100):
        earlier = other_threads()
        time.sleep(0.2)
        if other_threads() == earlier and all("sleeping" in line for line in earlier if "State" in line):
            return
    raise AssertionError(earlier)


def brief_calls_far_apart_wake_no_thread():
    net, threads = mlpfast.MLP([256, 1000, 4], seed=0, threads=2), os.listdir("/proc/self/task")
    _engine.set_cores(2)
    for rows in (2, 1):
        time.sleep(0.01)
        alone = net.logits(X[:rows])
    assert os.listdir("/proc/self/task") == threads
    in_a_burst = [net.logits(X[:1]) for _ in range(1000)]
    assert os.listdir("/proc/self/task") != threads
    assert (np.array(in_a_burst) == alone).all()


def threads_share_a_drop_in_estimator():
    from mlpfast.sklearn import MLPClassifier

    estimator = MLPClassifier(random_state=0).partial_fit(X, y, classes=range(4))
    for _ in ("its own arrays", "assigned arrays"):
        expected = [[predictions(estimator)] * 20] * 8
        assert at_once([lambda: [predictions(estimator) for _ in range(20)]] * 8) == expected
        estimator.coefs_ = [2 * matrix for matrix in estimator.coefs_]


def imports(*names):
    """Our OpenBLAS and workers start at first use, so the name "mlpfast" stands for that."""
    import hashlib

    from threadpoolctl import threadpool_info

    def others():
        products = [X.T @ X]
        pools = sorted((pool["filepath"], pool["num_threads"]) for pool in threadpool_info())
        if linalg := sys.modules.get("scipy.linalg"):
            products.append(linalg.blas.sgemm(1, X.T, X))
        if torch := sys.modules.get("torch"):
            products.append((torch.tensor(X.T) @ torch.tensor(X)).numpy())
            pools.append(torch.get_num_threads())
        denormal = np.float32(1e-38) * np.float32(0.01)
        return pools, denormal, [hashlib.sha256(product.tobytes()).hexdigest() for product in products]

    for name in names:
        if name == "mlpfast":
            before = others()
            trained_predictions("blas")
            assert others() == before
        else:
            importlib.import_module(name)
    print(
        others(), [hashlib.sha256(trained_predictions(backend)).hexdigest() for backend in ("auto", "blas")]
    )


machine.machine_cores = lambda: machine.MOST_THREADS
if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
