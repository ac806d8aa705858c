"""Files and pickles of format version 2 open whole in every later release. Never write them again."""

import pickle
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from mlpfast import MLP
from mlpfast.tabular import TabularClassifier, TabularRegressor

FOLDER = Path(__file__).parents[1] / "data" / "version-2"
ROWS = pd.read_csv(FOLDER / "rows.csv")
NUMBERS = ROWS[["size", "price"]]
FILES = ["layers", "int8", "bfloat16", "tabular_regressor", "tabular_classifier"]
PICKLES = ["layers", "int8", "tabular_regressor", "mlp_classifier"]
LOADERS = {"tabular_regressor": TabularRegressor, "tabular_classifier": TabularClassifier}


@pytest.mark.parametrize("file", [*map("{}.safetensors".format, FILES), *map("{}.pkl".format, PICKLES)])
def test_it_predicts_and_trains_on_as_it_did(file):
    name, path = Path(file).stem, FOLDER / file
    model = pickle.loads(path.read_bytes()) if path.suffix == ".pkl" else LOADERS.get(name, MLP).load(path)
    X = ROWS if name in LOADERS else NUMBERS / 1000 if name == "mlp_classifier" else NUMBERS
    found = model.predict(X) if name in ("layers", "tabular_regressor") else model.predict_proba(X)[:, 0]
    # Only a CPU that multiplies bfloat16 rounds the inputs too.
    assert_allclose(found, ROWS[name], atol=1e-2 if name == "bfloat16" else 1e-4)
    if name == "tabular_regressor":
        assert_allclose(model.predict_interval(X)[0], ROWS["low"], atol=1e-4)
    if name == "layers":
        assert_allclose(model.partial_fit(X, ROWS["value"]).predict(X), ROWS["trained on"], atol=1e-3)
