"""The scripts in examples/ run, and do what they say."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import mlpfast

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_surrogate_finds_a_design_near_the_true_optimum(capsys):
    example = runpy.run_path(str(EXAMPLES / "surrogate.py"), run_name="__main__")
    found = float(re.search(r"Simulated cost: (\S+)", capsys.readouterr().out)[1])
    grid = np.meshgrid(*(np.linspace(low, high, 60) for low, high in example["BOUNDS"]))
    best = example["simulate"](np.stack(grid, axis=-1).reshape(-1, 2)).min()
    start = example["simulate"](example["BOUNDS"].mean(axis=1)[None])[0]
    assert found < best * 1.02 < start


def test_the_mnist_recipe_learns_the_shipped_sample():
    example = runpy.run_path(str(EXAMPLES / "recipes.py"))
    (X, y), held_out = mlpfast.datasets.load_mnist_sample()
    net = example["train"](X[:2000], y[:2000], example["RECIPES"]["mnist"][1], seed=0)
    assert net.score(*held_out) > 0.9


def test_the_policy_learns_to_balance_the_pole(capsys):
    runpy.run_path(str(EXAMPLES / "policy_gradient.py"), run_name="__main__")
    first, *_, last = (int(line.split()[-4]) for line in capsys.readouterr().out.splitlines())
    assert first < 50 < 170 < last


def test_a_compiled_loop_swings_like_the_formula(capsys):
    pytest.importorskip("numba")
    runpy.run_path(str(EXAMPLES / "numba_loop.py"), run_name="__main__")
    surrogate, formula = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert surrogate == pytest.approx(formula, abs=0.1)
