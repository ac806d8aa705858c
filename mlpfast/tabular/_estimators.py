"""The classifier and the regressor: their targets and their predictions."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import column_or_1d

from .. import _checks, _data, _io
from .._checks import Array
from .._io import Entries
from ._base import TabularEstimator, counted
from ._encoder import Rows
from ._exports import Export
from ._scores import classification_scores, regression_scores
from ._targets import RegressionLoss, Targets, check_loss, read_labels, read_numbers, scaled_targets


class TabularClassifier(ClassifierMixin, TabularEstimator):  # type: ignore[misc]
    """An ensemble of MLPs that classifies the rows of a pandas, Polars or Arrow table, or of an array.

    - class_weight: "balanced", or a dict from label to weight. The probabilities follow those weights.
    - folds: how many parts of the rows are held out in turn, or a scikit-learn splitter.
    - effort: above 1, a search over random recipes that takes about that many times as long. Below 1, fewer
      recipes and epochs.
    - time_limit: seconds for `fit`. Members shorten their schedules to meet it, and a search stops.
    - n_jobs: how many members train or predict at once. By default one for each core, a cluster's too.
    - progress: whether to show a bar. "auto" does on terminals and in notebooks.
    - random_state: fixes the result, whatever `n_jobs` is, unless `time_limit` cuts in.

    After `fit`: `classes_`, `columns_`, `column_kinds_`, `oof_scores_`, `oof_score_` (accuracy) and
    `oof_proba_`.
    """

    _file_kind, _main_score = "tabular_classifier", "accuracy"

    def __init__(
        self,
        *,
        class_weight: str | Mapping[Any, float] | None = None,
        folds: Any = 8,
        effort: float = 1.0,
        time_limit: float | None = None,
        n_jobs: int | None = None,
        progress: bool | str = "auto",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        super().__init__(
            folds=folds,
            effort=effort,
            time_limit=time_limit,
            n_jobs=n_jobs,
            progress=progress,
            random_state=random_state,
        )
        self.class_weight = class_weight

    def _read_target(self, y: Array, rows: Array, weights: Array | None) -> tuple[Targets, Array]:
        values, classes = read_labels(y)
        if self.class_weight is not None:
            labels = _data.Targets(values, classes)
            weights = np.isin(np.arange(len(y)), rows) * (1.0 if weights is None else weights)
            by_class = _data.class_weights(self.class_weight, labels, weights)
            rows, weights = counted(_data.row_weights(labels, weights, by_class), len(y))
        return Targets(values, len(classes), weights, rows), classes

    def _set_target(self, description: Array) -> None:
        self.classes_ = description

    def _score_out_of_fold(self, outputs: Array, y: Array, rows: Array, weights: Array | None) -> None:
        self.oof_proba_ = outputs
        true = _data.label_indices(_data.plain_labels("y", y), self.classes_)[rows]
        self.oof_scores_ = classification_scores(
            true, outputs if len(rows) == len(y) else outputs[rows], weights
        )
        self.oof_score_ = self.oof_scores_[self._main_score]

    def _target_state(self) -> tuple[str, Array]:
        return _io.pack_labels(self.classes_)

    def _load_target(self, encoding: object, tensors: Entries) -> None:
        self._set_target(column_or_1d(_io.unpack_labels(encoding, tensors.take("target"))))
        _checks.whole("the number of classes", len(self.classes_), 2)

    def _export(self) -> Export:
        return Export(self._fitted.encoder, self._ensemble.blend, classes=self.classes_)

    def predict_proba(self, X: Any) -> Array:
        """Calibrated probabilities (rows, classes), in the order of `classes_`."""
        return self._map(X, self._outputs, len(self._fitted.blend.calibration.offsets))

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Labels and, with `return_std`, the members' standard deviation in the probability of each."""
        ensemble = self._fitted

        def likeliest(rows: Rows) -> Array:
            best = self._outputs(rows).argmax(axis=1)[:, None]
            return (
                np.hstack([best, np.take_along_axis(ensemble.spread(rows), best, 1)]) if return_std else best
            )

        found = self._map(X, likeliest, 1 + bool(return_std)).T
        labels = self.classes_[found[0].astype(int)]
        return (labels, found[1]) if return_std else labels


class TabularRegressor(RegressorMixin, TabularEstimator):  # type: ignore[misc]
    """An ensemble of MLPs that predicts a number for each row.

    - loss: "squared" predicts the mean, "absolute" the median and `Quantile(q)` that quantile. "poisson" is
      for counts. `Huber(delta)` is squared up to an error of `delta` and absolute beyond.

    The other settings are `TabularClassifier`'s. After `fit`: `columns_`, `column_kinds_`, `oof_scores_`,
    `oof_score_` (R²) and `oof_prediction_`.
    """

    _file_kind, _main_score = "tabular_regressor", "r2"
    _floor = -math.inf  # 0 if no target was negative

    def __init__(
        self,
        *,
        loss: RegressionLoss = "squared",
        folds: Any = 8,
        effort: float = 1.0,
        time_limit: float | None = None,
        n_jobs: int | None = None,
        progress: bool | str = "auto",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        super().__init__(
            folds=folds,
            effort=effort,
            time_limit=time_limit,
            n_jobs=n_jobs,
            progress=progress,
            random_state=random_state,
        )
        self.loss = loss

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = isinstance(self.loss, str) and self.loss == "poisson"
        return tags

    def _read_target(self, y: Array, rows: Array, weights: Array | None) -> tuple[Targets, Array]:
        y, given = np.zeros(len(y)), y
        y[rows] = read_numbers(given[rows])
        targets, offset, unit = scaled_targets(y, rows, weights, check_loss(self.loss))
        return targets, np.array([offset, unit, 0 if y[rows].min() >= 0 else -math.inf])

    def _set_target(self, description: Array) -> None:
        self._mean, self._deviation, self._floor = description.tolist()

    def _unscaled(self, values: Array) -> Any:
        return np.maximum(values * self._deviation + self._mean, self._floor)

    def _in_target_units(self, values: Array, base: Array) -> tuple[Array, Array]:
        """Where a prediction is raised to 0, its contributions shrink to match."""
        values, base = values[..., 0] * self._deviation, base[:, 0] * self._deviation + self._mean
        raised = np.maximum(self._floor - base - values.sum(axis=1), 0)
        sizes = abs(values) + 1e-300
        return values + raised[:, None] * (sizes / sizes.sum(axis=1, keepdims=True)), base

    def _score_out_of_fold(self, outputs: Array, y: Array, rows: Array, weights: Array | None) -> None:
        self.oof_prediction_ = self._unscaled(outputs[:, 0].astype(np.float64))
        self.oof_scores_ = regression_scores(read_numbers(y[rows]), self.oof_prediction_[rows], weights)
        self.oof_score_ = self.oof_scores_[self._main_score]

    def _target_state(self) -> tuple[str, Array]:
        return "non-negative" if self._floor == 0 else "standardised", np.array([self._mean, self._deviation])

    def _load_target(self, encoding: object, tensors: Entries) -> None:
        floors = {"standardised": -math.inf, "non-negative": 0}
        floor = floors[_checks.choice("the target's encoding", encoding, floors)]
        self._set_target(np.append(tensors.take_finite("target", np.float64, 2), floor))

    def _export(self) -> Export:
        return Export(
            self._fitted.encoder, self._ensemble.blend, None, self._deviation, self._mean, self._floor
        )

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Values and, with `return_std`, the members' standard deviation (not the data's noise)."""
        ensemble = self._fitted
        if not return_std:
            return self._unscaled(self._map(X, self._outputs, 1).T[0])
        values, spread = self._map(
            X, lambda rows: np.hstack([self._outputs(rows), ensemble.spread(rows)]), 2
        ).T
        return self._unscaled(values), spread * self._deviation

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Array, Array]:
        """Conformal (low, high), which hold that share of new targets and are wider where data is noisier."""
        ensemble = self._fitted
        coverage = _checks.number("coverage", coverage, "between 0 and 1", lambda share: 0 < share < 1)
        if ensemble.noise is None:
            raise ValueError(
                "this model has no intervals: it is from release 0.1.0, or held out too few rows; fit again"
            )
        bounds = ensemble.noise.bounds(coverage)
        low, high = self._map(
            X, lambda rows: self._outputs(rows) + ensemble.predict_noise(rows, self.n_jobs) * bounds, 2
        ).T
        return self._unscaled(low), self._unscaled(high)
