"""Threads, forks and exits. Whatever could hang or crash runs in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import mlpfast

SCENARIOS = Path(__file__).parents[1] / "support" / "concurrency_scenarios.py"
both_backends = pytest.mark.parametrize("backend", ["auto", "blas"])
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def play(*arguments):
    command = [sys.executable, "-X", "faulthandler", SCENARIOS, *arguments]
    environment = {**os.environ, "PYTHONPATH": str(Path(mlpfast.__file__).parents[1])}
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, env=environment)
    assert result.returncode == 0, result.stderr
    return result.stdout


@both_backends
@pytest.mark.parametrize(
    "scenario",
    [
        "many_threads_predict_on_one_network",
        "separate_networks_train_at_once",
        "racing_with_a_fit_is_right_or_refused",
        "assigning_weights_gives_old_or_new_predictions_or_a_refusal",
        "scalings_are_replaced_and_freed_under_threads_that_predict",
        pytest.param("fork_while_other_threads_train", marks=pytest.mark.posix),
        "multiprocessing_by_fork_and_spawn",
        "exit_while_daemon_threads_work",
        pytest.param("sixteen_threads_on_two_cores", marks=linux_only),
        pytest.param("idle_workers_sleep", marks=linux_only),
    ],
)
def test_scenario(scenario, backend):
    play(scenario, backend)


@linux_only
def test_brief_calls_far_apart_wake_no_thread():
    play("brief_calls_far_apart_wake_no_thread")


def test_threads_share_a_drop_in_estimator():
    pytest.importorskip("sklearn.base")
    play("threads_share_a_drop_in_estimator")


@pytest.mark.parametrize(
    "libraries", [["scipy_openblas32"], ["scipy.linalg", "sklearn.base"], ["torch"]], ids=str
)
def test_import_order_changes_nobody_s_threads_or_results(libraries):
    for library in [*libraries, "threadpoolctl"]:
        pytest.importorskip(library)
    assert play("imports", "mlpfast", *libraries) == play("imports", *libraries, "mlpfast")
