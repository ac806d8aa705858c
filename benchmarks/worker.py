"""One process for each engine and thread count, stopped except while it runs a call.

Idle BLAS, OpenMP and runtime threads spin. Stopping the whole process keeps them off the cores while another
engine is timed, without paying for a new interpreter and its imports on each row.
"""

import copy
import gc
import importlib
import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.peers import ENGINES, Task, ours
from benchmarks.peers.with_numpy import forward
from mlpfast._bench import OPENBLAS_OVERRIDES, Array, machine_facts, seconds_per_call

ROOT = Path(__file__).parent.parent
CHECKED_ROWS = 256
# PJRT_NPROC sizes XLA's thread pools.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "PJRT_NPROC")


class EngineConfig(NamedTuple):
    engine: str
    threads: int | None = None  # None: the engine's default
    backend: str | None = None  # mlpfast only
    precision: str = "float32"


def seconds_of(function: Callable[..., object], *args: Any, **kwargs: Any) -> float:
    start = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start


def environment(threads: int | None = None) -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if name not in OPENBLAS_OVERRIDES}
    if threads:
        variables |= dict.fromkeys(_THREAD_VARIABLES, str(threads))
    if threads == 1:
        variables["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
    return variables | {"JAX_PLATFORMS": "cpu"}


class WorkerProcess:
    """The parent's handle: `call("name", ...)` runs that method of an `EngineRunner` in the child."""

    def __init__(self, config: EngineConfig) -> None:
        self.config = config
        self._connection, theirs = Pipe()
        with theirs:
            # In a group of its own, a stopped child gets SIGHUP if the parent dies.
            self._process = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.worker", str(theirs.fileno())],
                cwd=ROOT,
                env=environment(config.threads),
                pass_fds=[theirs.fileno()],
                process_group=0,
            )
        self._connection.send(config)

    def call(self, method: str, *args: Any) -> Any:
        self._process.send_signal(signal.SIGCONT)
        try:
            self._connection.send((method, args))
            result = self._connection.recv()
        except EOFError, ConnectionError:
            raise RuntimeError(f"{self.config} stopped in {method}; its error is above") from None
        self._process.send_signal(signal.SIGSTOP)
        return result

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()


class EngineRunner:
    """The child's side: one engine, and the task that it last loaded."""

    def __init__(self, config: EngineConfig) -> None:
        self.adapter = importlib.import_module(f"benchmarks.peers.{ENGINES[config.engine].adapter}")
        self.settings = (config.threads, config.backend) if config.backend else (config.threads,)
        self.precision = config.precision

    def ready(self) -> None:
        """Return once the imports are done."""

    def facts(self) -> dict[str, Any]:
        return machine_facts()

    def load(self, path: Path, duration: float, max_epochs: int) -> Array:
        """Set the task up for timings of about `duration` seconds, and return the result to check."""
        task: Task = copy.deepcopy(pickle.loads(path.read_bytes()))  # into memory that NumPy allocates
        self.task = replace(task, precision=self.precision)
        self.duration, work = duration, self.task.workload
        if work.mode == "inference":
            self.predict = self.adapter.predictor(self.task, *self.settings)
            self.batches = work.batches(self.task.X)
            return np.concatenate([np.array(self.predict(X)).reshape(len(X), -1) for X in self.batches])
        self.start = self.adapter.trainer(self.task, *self.settings)
        self.model = self.start()
        self.epoch_seconds = seconds_of(self.model.fit, 1, False)
        self.epochs = min(max_epochs, max(1, round(duration / self.epoch_seconds)))
        checked = self.model
        if self.adapter is ours:  # by default it may standardize a few rows, which the reference does not
            checked = self.adapter.trainer(self.task, *self.settings, standardize=False)()
            checked.fit(1, False)
        return forward(checked.layers(), self.task.X[:CHECKED_ROWS])[-1]

    def time(self) -> float:
        """Seconds for one call or one epoch, after a warm-up unless the work dwarfs a cold start."""
        if self.task.workload.mode == "inference":
            first = seconds_per_call(self.predict, self.batches, self.duration / 3)
            return first if first > 0.05 else seconds_per_call(self.predict, self.batches, self.duration)
        model = self.start()
        if self.epoch_seconds < 0.05:
            self.model.fit(1, True)
        self.model = model
        return seconds_of(model.fit, self.epochs, True) / self.epochs

    def useful_flops(self) -> float:
        """For one example, with the zeros of the network as the last timing left it."""
        work = self.task.workload
        layers = self.model.layers() if work.mode == "training" else self.task.layers
        return work.useful_flops(ours.network_of(self.task, layers), self.task.X)


def serve(connection: Connection) -> None:
    runner = EngineRunner(connection.recv())
    gc.freeze()  # the collector need not walk a framework's modules in the middle of a timing
    while True:
        method, args = connection.recv()
        connection.send(getattr(runner, method)(*args))


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
