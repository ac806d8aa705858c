"""scikit-learn's own checks and tests, run against the drop-in."""

import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from mlpfast.sklearn import MLPClassifier, MLPRegressor

# The test module is imported after the swap, so its own import line finds our classes.
RUN_THEIR_TESTS = """
import sys, pytest, sklearn.neural_network as theirs, mlpfast.sklearn as ours
theirs.MLPClassifier, theirs.MLPRegressor = ours.MLPClassifier, ours.MLPRegressor
status = pytest.main(["--pyargs", "sklearn.neural_network.tests.test_mlp", *sys.argv[1:]])
tests = sys.modules["sklearn.neural_network.tests.test_mlp"]
assert (tests.MLPClassifier, tests.MLPRegressor) == (ours.MLPClassifier, ours.MLPRegressor)
sys.exit(status)
"""
CALLS_A_PRIVATE_METHOD = "test_gradient"


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([MLPClassifier(n_jobs=1), MLPRegressor(n_jobs=1)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_scikit_learns_own_mlp_tests(tmp_path):
    report = tmp_path / "report.xml"
    options = ["-q", "-p", "no:cacheprovider", "-k", f"not {CALLS_A_PRIVATE_METHOD}", f"--junitxml={report}"]
    run = subprocess.run(
        [sys.executable, "-B", "-c", RUN_THEIR_TESTS, "-c", os.devnull, *options],
        cwd=Path(__file__).parents[2],
        env=os.environ
        | {"OMP_NUM_THREADS": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    counts = ElementTree.parse(report).find("testsuite").attrib
    assert int(counts["tests"]) - int(counts["skipped"]) >= 55
