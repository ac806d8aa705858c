"""What the two estimators share: fitting, reading rows, files and pickles."""

import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted

from .. import _checks, _data, _io
from .._checks import Array
from .._io import Entries, FilePath
from .._training import shows_progress
from ._bagging import Budget, fit_ensemble
from ._columns import Column, as_records, match_columns, read_columns, read_records, without_cells_outside
from ._encoder import Rows
from ._explanations import Explainer, Explanation
from ._exports import Export
from ._fitted import Ensemble
from ._settings import settings_from_entry, settings_to_entry
from ._storage import ensemble_from_state, ensemble_to_state
from ._targets import Targets
from ._validation import make_splits


def counted(weights: Array | None, n_rows: int) -> tuple[Array, Array | None]:
    """The rows whose weight is not zero, and the weights with a mean of 1, unless they are all alike."""
    rows = np.arange(n_rows) if weights is None else np.flatnonzero(weights)
    if len(rows) < 2:
        raise ValueError(f"fit needs 2 or more rows whose weight is not zero, got {len(rows)} sample(s)")
    return rows, None if weights is None or np.ptp(weights[rows]) == 0 else _data.with_mean_one(weights, rows)


def _for(X: Any, results: Array) -> Any:
    """One record gives one result."""
    return results[0] if isinstance(X, Mapping) else results


class TabularEstimator(BaseEstimator):  # type: ignore[misc]
    _file_kind: ClassVar[str]
    _main_score: ClassVar[str]

    def __init__(
        self,
        *,
        folds: Any = 8,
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

    def _read_target(self, y: Array, rows: Array, weights: Array | None) -> tuple[Targets, Array]:
        """What the members learn, and the array that leads back to `y`."""
        raise NotImplementedError

    def _set_target(self, description: Array) -> None:
        raise NotImplementedError

    def _score_out_of_fold(self, outputs: Array, y: Array, rows: Array, weights: Array | None) -> None:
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Train from scratch. Only the ratios of `sample_weight` matter, and a weight of 0 drops its row.

        Rows with the same value in `groups` are held out together.
        """
        budget = Budget(
            _checks.positive("effort", self.effort),
            None if self.n_jobs is None else _checks.whole("n_jobs", self.n_jobs, -(2**31)),
            math.inf if self.time_limit is None else _checks.positive("time_limit", self.time_limit),
            shows_progress(self.progress),
            np.random.default_rng(check_random_state(self.random_state).randint(2**32, dtype=np.int64)),
        )
        columns = read_columns(X)
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        y = column_or_1d(y, warn=True)
        if len(y) != len(columns[0].cells):
            raise ValueError(f"X has {len(columns[0].cells)} rows, but y has {len(y)}")
        rows, weights = counted(_data.read_sample_weights("sample_weight", sample_weight, len(y)), len(y))
        targets, description = self._read_target(y, rows, weights)
        splits = make_splits(self.folds, X, y, groups, targets.values, targets.rows, budget.random)

        columns = [without_cells_outside(column, targets.rows) for column in columns]
        ensemble, out_of_fold = fit_ensemble(columns, targets, splits, budget)
        self._adopt(ensemble)
        self._set_target(description)
        scored = np.flatnonzero(splits.parts >= 0)
        self._score_out_of_fold(out_of_fold, y, scored, None if weights is None else weights[scored])
        if lost := [f"{c.name!r} ({c.remark})" for c in ensemble.encoder.columns if c.is_lost]:
            warnings.warn(
                f"little or nothing can be learnt from {', '.join(lost)}: the values hardly repeat, and are "
                "not numbers, dates or words. Convert such a column, or leave it out",
                stacklevel=2,
            )
        return self

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of what the model gains on held-out rows. They sum to 1, or are all 0."""
        check_is_fitted(self)
        if self._ensemble.importances is None:
            raise AttributeError("a model from release 0.1.0 has no feature_importances_; fit again")
        return self._ensemble.importances.copy()

    def explain(self, X: Any) -> Any:
        """Each column's contribution to each row's predicted value, or to each class's probability.

        The result is a `shap.Explanation` if shap is installed, and else an `Explanation`.
        """
        encoder, columns = self._fitted.encoder, self._columns(X)
        explainer = Explainer(encoder, self._ensemble.blend)
        values = self._map_columns(
            columns, lambda rows: explainer(encoder.inputs(rows)), len(columns), len(explainer.base)
        )
        cells = np.stack([column.plain_cells() for column in columns], axis=1)
        names = [str(name) for name in self.columns_]
        values, base = self._in_target_units(values, np.tile(explainer.base, (len(values), 1)))
        return Explanation(_for(X, values), _for(X, base), _for(X, cells), names)._for_shap()

    def _in_target_units(self, values: Array, base: Array) -> tuple[Array, Array]:
        return values, base

    @property
    def _fitted(self) -> Ensemble:
        if "_ensemble" not in self.__dict__:  # scikit-learn's check alone would slow a record
            check_is_fitted(self, "_ensemble")
        return self._ensemble

    def _columns(self, X: Any) -> list[Column]:
        names, records = self._fitted.encoder.names, as_records(X)
        if records is not None:
            return read_records(records, names)
        return match_columns(read_columns(X, names), names, type(self).__name__)

    def _outputs(self, rows: Rows) -> Array:
        return self._fitted.predict(rows, self.n_jobs)

    def _map(self, X: Any, function: Callable[[Rows], Array], *shape: int) -> Array:
        """The function's results for X's rows, a block at a time. One record gives one result."""
        if isinstance(X, Mapping):
            return np.asarray(function(self._fitted.encoder.read_record(X))[0])
        return self._map_columns(self._columns(X), function, *shape)

    def _map_columns(self, columns: list[Column], function: Callable[[Rows], Array], *shape: int) -> Array:
        results = np.empty((len(columns[0].cells), *shape))
        for place, rows in self._ensemble.blocks(columns):
            results[place] = function(rows)
        return results

    def _export(self) -> Export:
        raise NotImplementedError

    def to_onnx(self, path: FilePath) -> None:
        """Write a graph with an (n, 1) input for each column. Its output is `predict_proba` or `predict`."""
        from . import _to_onnx

        _to_onnx.write(self._export(), path)

    def to_c(self, path: FilePath, *, name: str = "mlp") -> None:
        """Write one C99 file whose function `<name>_predict` computes what `to_onnx`'s graph does."""
        from . import _to_c

        _to_c.write(self._export(), path, name)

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
        header |= {
            "settings": settings_to_entry(self.get_params(deep=False)),
            "oof_scores": list(self.oof_scores_),
        }
        arrays["oof_scores"] = np.array(list(self.oof_scores_.values()), np.float64)
        _io.write_model_file(path, self._file_kind, header, arrays)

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
            model = cls(**settings_from_entry(entries.take("settings")))
            model._load_target(entries.take("target"), tensors)
            if "oof_score" in tensors:  # version 1
                model.oof_scores_ = {cls._main_score: float(tensors.take("oof_score").item())}
            else:
                scores = entries.take_list("oof_scores"), map(float, tensors.take("oof_scores").tolist())
                model.oof_scores_ = dict(zip(*scores, strict=True))
            model.oof_score_ = Entries("oof_scores", model.oof_scores_).take(cls._main_score)
            model._adopt(ensemble_from_state(version, entries, tensors, len(getattr(model, "classes_", ()))))
        return model

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_ensemble" in state:
            state["_ensemble"] = _io.FORMAT_VERSION, *ensemble_to_state(self._ensemble)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        _io.pickles.migrate_tabular(state)
        super().__setstate__(type(self)().get_params() | state)  # an older pickle lacks the newer settings
        if "_ensemble" in state:
            version, header, arrays = state["_ensemble"]
            _io.require_known_version("the pickled estimator", version)
            parts = Entries("the header", header), Entries("the tensors", arrays)
            self._adopt(ensemble_from_state(version, *parts, len(state.get("classes_", ()))))
            self.__dict__.setdefault("oof_scores_", {self._main_score: self.oof_score_})
