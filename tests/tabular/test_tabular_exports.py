"""ONNX Runtime and compiled C give what Python does. The ONNX graph encodes a row by other code."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from table_exports import through_c, through_onnx

from mlpfast.tabular import TabularClassifier, TabularRegressor

QUICK = {"folds": 2, "effort": 0.05, "random_state": 0}
VERSION_1 = Path(__file__).parents[1] / "data" / "tabular-v1"
AWKWARD = ['"); @@ $ \\', "süd ??/", "*/", "NA", None]


def table(rows, seed):
    random = np.random.default_rng(seed)
    store, shop, size = (
        random.integers(150, size=rows),
        random.integers(5, size=rows),
        random.normal(size=rows),
    )
    day = pd.Timestamp("1968-01-01") + pd.to_timedelta(random.integers(24 * 1200, size=rows), "h")
    X = pd.DataFrame(
        {
            "output": np.where(random.random(rows) < 0.1, np.nan, size * 1e-4 + 1e5),
            "_Add_1": np.array(AWKWARD, object)[shop],
            'store "@$"': [f"s{number}" for number in store],
            "day": day.where(random.random(rows) < 0.9),
            "member": size > 1,
            "constant": 7,
        }
    )
    return X, abs(size) + 2 * (store % 2) + 2 * ((store + shop) % 3 == 0) + (day.day_of_week >= 5)


def new_rows():
    X = table(80, 1)[0]
    X.iloc[:4, 0] = np.inf, -np.inf, 1e300, 0
    X.iloc[4:10, 1] = "unseen", "SÜD ??/", "null", "N/A", "", "na"
    X.iloc[10:13, 2] = "s999", None, "S3"
    return X


def assert_exports_match(model, X, folder, *compiler):
    expected = model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)
    model.to_c(folder / "model.c")
    assert_allclose(through_c(folder / "model.c", model, X, *compiler), expected, atol=2e-5)
    model.to_onnx(folder / "model.onnx")
    assert_allclose(through_onnx(folder / "model.onnx", model, X), expected, atol=2e-5)


@pytest.mark.parametrize(
    ("model", "target", "compiler"),
    [
        (TabularRegressor(**QUICK), lambda y: (y - 2).clip(0), ("gcc", "-std=c99")),
        (TabularRegressor(**QUICK, loss="poisson"), np.round, ("clang", "-std=c99")),
        (
            TabularClassifier(**QUICK),
            lambda y: np.array(AWKWARD[:3])[(y // 2).astype(int) % 3],
            ("g++", "-xc++"),
        ),
    ],
)
def test_embeddings_pairs_dates_gaps_and_unseen_levels(model, target, compiler, tmp_path):
    X, y = table(2500, 0)
    ensemble = model.fit(X, target(y))._ensemble
    assert {member.n_sparse for member in ensemble.blend.members} - {0}
    assert_exports_match(model, new_rows(), tmp_path, compiler)


@pytest.mark.parametrize("cells", [[1.0, 1.0], ["a", "a"], ["a", "b"], [0, 1]])
def test_a_table_of_one_plain_column(cells, tmp_path):
    X = pd.DataFrame({0: cells * 20})
    assert_exports_match(TabularRegressor(**QUICK).fit(X, [-1, 1] * 20), X, tmp_path)


def test_a_released_model(tmp_path):
    rows = pd.read_csv(VERSION_1 / "rows.csv")
    assert_exports_match(TabularClassifier.load(VERSION_1 / "classifier.mlpfast"), rows, tmp_path)


def test_what_cannot_be_exported_is_refused_by_name(tmp_path):
    X = pd.DataFrame({"note": [f"order {row} was {['late', 'early'][row % 2]}" for row in range(60)]})
    model = TabularClassifier(**QUICK).fit(X, np.arange(60) % 2)
    for write in (model.to_c, model.to_onnx):
        with pytest.raises(ValueError, match=r"free text.*'note'"):
            write(tmp_path / "model")
    model.fit(pd.DataFrame({"": np.arange(60)}), np.arange(60) % 2)
    with pytest.raises(ValueError, match="column 0 has no name"):
        model.to_onnx(tmp_path / "model")
    assert not list(tmp_path.iterdir())
