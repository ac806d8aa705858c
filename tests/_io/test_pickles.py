"""Pickles of release 0.1.0 open whole, and new ones name no private class."""

import io
import pickle
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

FOLDER = Path(__file__).parents[1] / "data" / "pickles-v1"
ROWS, EXPECTED = pd.read_csv(FOLDER / "rows.csv"), pd.read_csv(FOLDER / "predictions.csv")
NUMBERS, TABLE = ROWS[["size", "price"]], ROWS[["size", "price", "shop", "day"]]
SCALED = (NUMBERS.to_numpy() - [50, 450]) / [10, 260]
DATA = {
    "mlp": (NUMBERS, ROWS["label"]),
    "mlp_classifier": (SCALED, ROWS["label"]),
    "mlp_regressor": (SCALED, ROWS["value"]),
    "tabular_classifier": (TABLE, ROWS["label"]),
    "tabular_regressor": (TABLE, ROWS["value"]),
}


def released(name):
    return pickle.loads((FOLDER / f"{name}.pkl").read_bytes())


def assert_predicts(model, name, column):
    X, y = DATA[name]
    found = model.predict_proba(X)[:, 0] if y.name == "label" else model.predict(X)
    assert_allclose(found[:20], EXPECTED[column], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("pickled_again", [False, True])
@pytest.mark.parametrize("name", DATA)
def test_a_released_pickle_predicts_and_trains_on_as_it_did(name, pickled_again):
    model = pickle.loads(pickle.dumps(released(name))) if pickled_again else released(name)
    assert_predicts(model, name, name)
    if name.startswith("mlp"):
        assert_predicts(model.partial_fit(*DATA[name]), name, f"{name} trained on")


def test_a_released_tabular_pickle_keeps_its_results_and_saves(tmp_path):
    model = released("tabular_classifier")
    assert model.oof_proba_.shape == (len(ROWS), 2)
    assert model.column_kinds_ == {"size": "number", "price": "number", "shop": "category", "day": "date"}
    model.save(tmp_path / "model")
    assert_predicts(type(model).load(tmp_path / "model"), "tabular_classifier", "tabular_classifier")


@pytest.mark.parametrize("name", DATA)
def test_a_new_pickle_names_only_its_public_class(name):
    named = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, qualified):
            named.add((module.partition(".")[0], qualified))
            return super().find_class(module, qualified)

    model = released(name)
    Recorder(io.BytesIO(pickle.dumps(model))).load()
    assert {entry for entry in named if entry[0] != "numpy"} == {("mlpfast", type(model).__name__)}
