"""The scikit-learn face of the ensemble."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from .. import _checks, _io
from .._checks import Array
from .._data import label_indices, plain_labels, read_sample_weights, with_mean_one
from .._io import Entries, FilePath
from .._training import shows_progress
from ._bagging import Ensemble, assign_folds, fit_ensemble
from ._columns import match_columns, read_columns
from ._features import Targets
from ._scores import classification_scores, regression_scores
from ._storage import ensemble_from_state, ensemble_to_state

MOST_FOLDS = 1000
MOST_CLASSES = 10_000


def _require_clean_labels(classes: Array) -> None:
    """A blank label or a stray space would silently make another class."""
    seen: dict[str, str] = {}
    for label in classes.tolist() if classes.dtype.kind == "U" else ():
        if not label.strip():
            raise ValueError(f"y has the blank label {label!r}; drop those rows, or name their class")
        if (twin := seen.setdefault(label.strip(), label)) != label:
            raise ValueError(
                f"y has the labels {twin!r} and {label!r}, which differ only in spaces; strip them"
            )


class _Tabular(BaseEstimator):  # type: ignore[misc]
    _file_kind: ClassVar[str]

    def __init__(
        self,
        *,
        folds: int = 8,
        effort: float = 1.0,
        time_limit: float | None = None,
        n_jobs: int | None = None,
        progress: bool | str = "auto",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.folds = folds
        self.effort = effort
        self.time_limit = time_limit
        self.n_jobs = n_jobs
        self.progress = progress
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _read_target(self, y: Array, rows: Array, weights: Array | None) -> tuple[Array, int, Array]:
        """What the members learn, the number of classes, and the array that leads back to `y`."""
        raise NotImplementedError

    def _set_target(self, description: Array) -> None:
        raise NotImplementedError

    def _score_out_of_fold(self, predicted: Array, targets: Targets, weights: Array | None) -> None:
        raise NotImplementedError

    def _adopt(self, ensemble: Ensemble) -> None:
        columns = ensemble.encoder.columns
        self._ensemble = ensemble
        self.n_features_in_ = len(columns)
        self.column_kinds_ = {column.name: column.kind for column in columns}
        self.columns_ = {column.name: column.description for column in columns}
        self.__dict__.pop("feature_names_in_", None)
        if isinstance(columns[0].name, str):
            self.feature_names_in_ = np.array(list(self.column_kinds_), object)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train from scratch. Only the ratios of `sample_weight` matter, and a weight of 0 drops its row."""
        folds = _checks.whole("folds", self.folds, 2, MOST_FOLDS)
        effort = _checks.positive("effort", self.effort)
        time_limit = None if self.time_limit is None else _checks.positive("time_limit", self.time_limit)
        n_jobs = None if self.n_jobs is None else _checks.whole("n_jobs", self.n_jobs, -(2**31))
        progress = shows_progress(self.progress)
        random = np.random.default_rng(check_random_state(self.random_state).randint(2**32, dtype=np.int64))

        columns = read_columns(X)
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        y = column_or_1d(y, warn=True)
        if len(y) != len(columns[0].cells):
            raise ValueError(f"X has {len(columns[0].cells)} rows, but y has {len(y)}")
        weights = read_sample_weights("sample_weight", sample_weight, len(y))
        rows = np.arange(len(y)) if weights is None else np.flatnonzero(weights)
        if len(rows) < 2:
            raise ValueError(f"fit needs 2 or more rows whose weight is not zero, got {len(rows)} sample(s)")
        weights = None if weights is None or np.ptp(weights[rows]) == 0 else with_mean_one(weights, rows)
        row_weights = None if weights is None else weights[rows]
        values, n_classes, description = self._read_target(y, rows, row_weights)
        targets = Targets(values, n_classes, weights, rows, assign_folds(values, rows, folds, random))

        ensemble, out_of_fold = fit_ensemble(columns, targets, random, effort, n_jobs, time_limit, progress)
        self._adopt(ensemble)
        self._set_target(description)
        self._score_out_of_fold(out_of_fold, targets, row_weights)
        return self

    def _predict(self, X: Any, with_spread: bool = False) -> tuple[Array, Array]:
        check_is_fitted(self)
        columns = match_columns(read_columns(X), list(self.column_kinds_), type(self).__name__)
        return self._ensemble.predict(columns, with_spread)

    def _target_state(self) -> tuple[str, Array]:
        raise NotImplementedError

    def _load_target(self, encoding: object, tensors: Entries) -> None:
        """The inverse of `_target_state`."""
        raise NotImplementedError

    def save(self, path: FilePath) -> None:
        """Write one file with the preprocessing and the members. It holds no code."""
        check_is_fitted(self)
        header, arrays = ensemble_to_state(self._ensemble)
        header["target"], arrays["target"] = self._target_state()
        arrays["oof_score"] = np.array([self.oof_score_])
        header["oof_scores"] = list(self.oof_scores_)
        arrays["oof_scores"] = np.array(list(self.oof_scores_.values()), np.float64)
        settings = {name: np.asarray(value).tolist() for name, value in self.get_params().items()}
        if isinstance(self.random_state, np.random.RandomState):
            settings["random_state"] = None
        _io.write_model_file(path, self._file_kind, header | {"settings": settings}, arrays)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a file that `save` wrote. No code in it can run."""
        return _io.load_model_file(path, cls._file_kind, cls._from_state)

    @classmethod
    def _from_state(cls, version: int, header: dict[str, Any], arrays: dict[str, Array]) -> Self:
        with (
            _io.validating(),
            Entries("the header", header) as entries,
            Entries("the tensors", arrays) as tensors,
        ):
            model = cls(**entries.take("settings"))
            model._load_target(entries.take("target"), tensors)
            model._adopt(ensemble_from_state(version, entries, tensors, len(getattr(model, "classes_", ()))))
            model.oof_score_ = float(tensors.take("oof_score").item())
            model.oof_scores_ = {}
            if "oof_scores" in entries:
                scores = entries.take_list("oof_scores"), tensors.take("oof_scores").tolist()
                model.oof_scores_ = dict(zip(*scores, strict=True))
        return model

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_ensemble" in state:
            state["_ensemble"] = _io.FORMAT_VERSION, *ensemble_to_state(self._ensemble)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        _io.pickles.migrate_tabular(state)
        super().__setstate__(state)
        if "_ensemble" in state:
            version, header, arrays = state["_ensemble"]
            _io.require_known_version("the pickled estimator", version)
            parts = Entries("the header", header), Entries("the tensors", arrays)
            self._ensemble = ensemble_from_state(version, *parts, len(state.get("classes_", ())))
            self._adopt(self._ensemble)
            self.__dict__.setdefault("oof_scores_", {})


class TabularClassifier(ClassifierMixin, _Tabular):  # type: ignore[misc]
    """An ensemble of MLPs that classifies the rows of a pandas or Polars DataFrame, or of an array.

    - folds: each recipe is trained this many times, each time with another part of the rows held out.
    - effort: multiplies the number of epochs.
    - time_limit: seconds for `fit`. Members shorten their schedules to meet it.
    - n_jobs: how many members train at once. By default one for each core, or for each of a cluster's.
    - progress: whether to show a bar. "auto" does on terminals and in notebooks.
    - random_state: fixes the result, whatever `n_jobs` is, unless `time_limit` cuts in.

    After `fit`: `classes_`, `column_kinds_`, `oof_score_` (accuracy) and `oof_proba_`.
    """

    _file_kind = "tabular_classifier"

    def _read_target(self, y: Array, rows: Array, weights: Array | None) -> tuple[Array, int, Array]:
        labels = plain_labels("y", y)
        check_classification_targets(labels)
        classes = np.unique(labels)
        if not 2 <= len(classes) <= MOST_CLASSES:
            raise ValueError(
                f"y must have from 2 to {MOST_CLASSES:,} classes, got {len(classes):,} class(es)"
            )
        _require_clean_labels(classes)
        return label_indices(labels, classes), len(classes), classes

    def _set_target(self, description: Array) -> None:
        self.classes_ = description

    def _score_out_of_fold(self, predicted: Array, targets: Targets, weights: Array | None) -> None:
        self.oof_proba_ = predicted
        self.oof_scores_ = classification_scores(
            targets.values[targets.rows], predicted[targets.rows], weights
        )
        self.oof_score_ = self.oof_scores_["accuracy"]

    def _target_state(self) -> tuple[str, Array]:
        return _io.pack_labels(self.classes_)

    def _load_target(self, encoding: object, tensors: Entries) -> None:
        self._set_target(column_or_1d(_io.unpack_labels(encoding, tensors.take("target"))))
        _checks.whole("the number of classes", len(self.classes_), 2)

    def predict_proba(self, X: Any) -> Array:
        """Calibrated probabilities (rows, classes), in the order of `classes_`."""
        return self._predict(X)[0]

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Labels and, with `return_std`, the members' standard deviation in the probability of each."""
        probabilities, spread = self._predict(X, return_std)
        best = probabilities.argmax(axis=1)
        return (
            (self.classes_[best], spread[np.arange(len(best)), best]) if return_std else self.classes_[best]
        )


class TabularRegressor(RegressorMixin, _Tabular):  # type: ignore[misc]
    """An ensemble of MLPs that predicts a number for each row. Its settings are `TabularClassifier`'s.

    After `fit`: `column_kinds_`, `oof_score_` (R²) and `oof_prediction_`.
    """

    _file_kind = "tabular_regressor"

    def _read_target(self, y: Array, rows: Array, weights: Array | None) -> tuple[Array, int, Array]:
        if y.dtype.kind in "mM":
            raise TypeError(f"y must hold numbers, got {y.dtype}")
        y = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
        size = np.abs(y[rows]).max() or 1.0  # keeps the squares within range
        scaled = y[rows] / size
        mean = np.average(scaled, weights=weights)
        deviation = np.average((scaled - mean) ** 2, weights=weights) ** 0.5
        values = np.zeros(len(y), np.float32)
        values[rows] = (scaled - mean) / (deviation or 1)
        return values, 0, np.array([mean, deviation]) * size

    def _set_target(self, description: Array) -> None:
        self._mean, self._deviation = description.tolist()

    def _score_out_of_fold(self, predicted: Array, targets: Targets, weights: Array | None) -> None:
        self.oof_prediction_ = predicted[:, 0] * self._deviation + self._mean
        true = targets.values[targets.rows].astype(np.float64) * self._deviation + self._mean
        self.oof_scores_ = regression_scores(true, self.oof_prediction_[targets.rows], weights)
        self.oof_score_ = self.oof_scores_["r2"]

    def _target_state(self) -> tuple[str, Array]:
        return "standardised", np.array([self._mean, self._deviation])

    def _load_target(self, encoding: object, tensors: Entries) -> None:
        _checks.choice("the target's encoding", encoding, ["standardised"])
        self._set_target(tensors.take_finite("target", np.float64, 2))

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Values and, with `return_std`, the members' standard deviation (not the data's noise)."""
        blend, spread = self._predict(X, return_std)
        values = blend[:, 0] * self._deviation + self._mean
        return (values, spread[:, 0] * self._deviation) if return_std else values
