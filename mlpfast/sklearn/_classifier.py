"""The classifier and its labels."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn import get_config, neural_network
from sklearn.base import ClassifierMixin
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target, unique_labels

from .._checks import Array
from .._data import Dataset, Targets, class_weights, label_indices, row_weights
from .._engine import LABELS, LOGITS, OUTPUTS
from ._base import ADDED_CONSTRAINTS, BaseMLP, is_stochastic


def _indicators(y: Any) -> Array:
    if "multioutput" in type_of_target(y, input_name="y"):
        raise ValueError("Multioutput target data is not supported with label binarization")
    values = y.toarray() if sparse.issparse(y) else y
    low, high = values.min(), values.max()
    if low != high and not low <= 0 < high:
        raise ValueError(f"A multilabel y must hold zeros and ones, got {low} and {high}.")
    return np.asarray(values > 0)


@dataclass(eq=False, repr=False)
class MLPClassifier(ClassifierMixin, BaseMLP):  # type: ignore[misc]
    """A faster `sklearn.neural_network.MLPClassifier`, with the same parameters, methods and attributes.

    It adds:

    - dropout: the share of hidden units dropped at each step of sgd or adam.
    - class_weight: "balanced" or a dict from label to weight. It multiplies `sample_weight`.
    - n_jobs: the most threads to use. -1 means all usable cores, as does None unless joblib sets a count.
    - `X_val` and `y_val` in `fit`: your own validation set for `early_stopping`.
    """

    hidden_layer_sizes: Sequence[int] | int = (100,)
    activation: str = "relu"
    _: KW_ONLY
    class_weight: Mapping[Any, float] | str | None = None

    loss: ClassVar[str] = "log_loss"
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **neural_network.MLPClassifier._parameter_constraints,
        **ADDED_CONSTRAINTS,
        "class_weight": [None, dict, StrOptions({"balanced"})],
    }
    _numeric_targets: ClassVar[bool] = False
    _sparse_labels = False

    @available_if(is_stochastic)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """One epoch over these rows. The first call needs `classes`: every label of the whole stream."""
        if self.class_weight == "balanced":
            raise ValueError(
                "class_weight='balanced' is not supported for partial_fit, as a chunk does not show the "
                "stream's balance. Pass a dict; sklearn.utils.compute_class_weight gives its values."
            )
        known = getattr(self, "classes_", None)
        if known is None:
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            with self._undone_on_error():
                self.classes_ = unique_labels(classes)
                return self._fit(X, y, sample_weight, None, None, incremental=True)
        if not (
            classes is None or np.array_equal(known, classes) or np.array_equal(known, unique_labels(classes))
        ):
            raise ValueError(
                f"`classes={classes!r}` is not the same as on last call to partial_fit, was: {known!r}"
            )
        return self._fit(X, y, sample_weight, None, None, incremental=True)

    def predict(self, X: Any) -> Any:
        """Labels (n,), or zeros and ones (n, labels) for multilabel."""
        network = self._current()
        outputs = network.sizes[-1]
        if outputs > 1 and self.out_activation_ != "logistic":
            return self.classes_.take(self._predict(network, X, LABELS))
        chosen = self._predict(network, X, LOGITS) > 0
        if outputs == 1:
            return self.classes_.take(chosen.ravel(), mode="clip")  # a fit may have seen one class alone
        if not self._sparse_labels:
            return chosen.astype(np.int64)
        wants_array = get_config()["sparse_interface"] == "sparray"
        return (sparse.csr_array if wants_array else sparse.csr_matrix)(chosen, dtype=np.int64)

    def predict_proba(self, X: Any) -> Array:
        """Probabilities (n, classes) in the order of `classes_`, or (n, labels) for multilabel."""
        yes = self._predict(self._current(), X, OUTPUTS)
        return np.concatenate([1 - yes, yes], axis=1) if yes.shape[1] == 1 else yes

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithms of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.predict_proba(X)))

    @property
    def _label_binarizer(self) -> SimpleNamespace:
        """As much of scikit-learn's as skl2onnx reads."""
        kinds = "multiclass" if self.out_activation_ == "softmax" else "multilabel-indicator"
        return SimpleNamespace(y_type_="binary" if self.n_outputs_ == 1 else kinds)

    def _read_targets(self, y: Any, fresh: bool, incremental: bool) -> Targets:
        if fresh:
            self._sparse_labels = sparse.issparse(y)
        if y.ndim == 2:
            indicators = _indicators(y)
            if fresh:
                self.classes_ = np.arange(y.shape[1])
            return Targets(indicators)
        if not incremental:
            found = unique_labels(y)
            if fresh:
                self.classes_ = found
            elif set(found) != set(self.classes_):
                raise ValueError(
                    "warm_start can only be used where `y` has the same classes as in the previous call to "
                    f"fit. Previously got {self.classes_}, `y` has {found}"
                )
        indices = label_indices(y, self.classes_)
        if indices.min() < 0:
            raise ValueError(
                f"`y` has classes not in `self.classes_`. `self.classes_` has {self.classes_}. "
                f"'y' has {unique_labels(y)}."
            )
        return Targets(indices, self.classes_)

    def _last_layer(self, targets: Targets) -> tuple[int, str]:
        if targets.classes is None:
            return targets.values.shape[1], "logistic"
        return (len(targets.classes), "softmax") if len(targets.classes) > 2 else (1, "logistic")

    def _weigh_classes(self, data: Dataset, held_out: Dataset | None) -> None:
        asked = self.class_weight
        if asked is None:
            return
        if data.targets.classes is None:
            raise ValueError("class_weight needs one label a row; for multilabel y, pass sample_weight.")
        labels = self.classes_.tolist()
        if isinstance(asked, Mapping) and asked.keys() >= set(labels):
            asked = {label: asked[label] for label in labels}  # a fold may lack a class that the dict names
        by_class = class_weights(asked, data.targets, data.weights)
        for part in (data, held_out):
            if part is not None and part.targets.are_labels:
                part.weights = row_weights(part.targets, part.weights, by_class)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
