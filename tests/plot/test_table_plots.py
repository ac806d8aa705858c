"""What the plots of a tabular model show."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from mlpfast import plot
from mlpfast.tabular import TabularClassifier, TabularRegressor

X = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 2)), columns=["noise", "$ per $\\x"])
SIGNAL = X.iloc[:, 1]


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (TabularRegressor, SIGNAL),
        (TabularClassifier, np.where(SIGNAL > 0, "yes", "no")),
        (TabularClassifier, np.digitize(SIGNAL, [-0.5, 0.5])),
    ],
)
def test_the_plots_show_the_models_numbers(estimator, y):
    model, figure = estimator(folds=2, effort=0.1, random_state=0).fit(X, y), Figure()
    ranks, reasons, calibration = figure.subplots(3)
    plot.importances(model, ax=ranks)
    assert [bar.get_width() for bar in ranks.patches] == list(model.feature_importances_[::-1])
    plot.reasons(model, X, 3, ax=reasons)
    assert reasons.get_yticklabels()[0].get_text() == f"$ per $\\x = {SIGNAL[3]:.4g}"
    predicted = getattr(model, "predict_proba", model.predict)(X)[3].max()
    assert reasons.get_title().endswith(f": {predicted:.4g}")
    plot.calibration(model, X, y, ax=calibration)
    assert_allclose(*calibration.lines[1].get_data(), atol=0.2)
    figure.savefig(io.BytesIO())
    with pytest.raises(ValueError, match="y's length"):
        plot.calibration(model, X, y[:5])
