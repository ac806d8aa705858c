"""What the two estimators share: parameters, validation, fitting, prediction and pickling."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state, column_or_1d
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from .._checks import Array, mismatch, whole
from .._data import Dataset, Targets, column_names, read_inputs
from .._engine import OUTPUTS
from .._io import FORMAT_VERSION, pickles, require_known_version
from ._data import require_weight, split
from ._lbfgs import run_lbfgs
from ._network import Network, Settings
from ._stochastic import Solver, run_stochastic

ADDED_CONSTRAINTS = {
    "dropout": [Interval(Real, 0, 1, closed="left")],
    "n_jobs": [
        None,
        Interval(Integral, 1, None, closed="left"),
        Interval(Integral, None, -1, closed="right"),
    ],
}
SPARSE_FORMATS = ["csr", "csc"]
FLOATS = (np.float64, np.float32)
# What one solver records and another would leave stale.
RECORDS = ("loss_curve_", "best_loss_", "validation_scores_", "best_validation_score_", "_optimizer")


def _are_plain(X: Any, y: Any) -> bool:
    """Whether scikit-learn's slow checks of the arrays would pass them silently and unchanged."""
    return (
        type(X) is type(y) is np.ndarray
        and X.dtype in FLOATS
        and y.dtype.kind in "biuf"
        and (X.ndim, y.ndim) == (2, 1)
        and X.size > 0
        and len(X) == len(y)
        and bool(np.isfinite(np.einsum("ij->", X)) and np.isfinite(y).all())  # the quickest pass over X
    )


@dataclass(eq=False, repr=False, kw_only=True)
class BaseMLP(BaseEstimator, ABC):  # type: ignore[misc]
    solver: str = "adam"
    alpha: float = 1e-4
    batch_size: int | str = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float = 1e-3
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: int | np.random.RandomState | None = None
    tol: float = 1e-4
    verbose: bool | int = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10
    max_fun: int = 15000
    dropout: float = 0.0
    n_jobs: int | None = None

    _numeric_targets: ClassVar[bool]
    if TYPE_CHECKING:
        # Fitted state. At run time it is not among the fields, which are the parameters.
        coefs_: list[Array] = field(init=False)
        intercepts_: list[Array] = field(init=False)
        _network: Network | None = field(init=False)
        _optimizer: Solver | None = field(init=False)
    else:
        _network = _optimizer = None

    @abstractmethod
    def _read_targets(self, y: Any, fresh: bool, incremental: bool) -> Targets:
        """`fresh` says that this fit starts from new weights."""

    @abstractmethod
    def _last_layer(self, targets: Targets) -> tuple[int, str]:
        """`n_outputs_` and `out_activation_`."""

    def _weigh_classes(self, data: Dataset, held_out: Dataset | None) -> None:
        """Fold any class weights into the rows' weights."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, X_val: Any = None, y_val: Any = None) -> Self:
        """Train on X and y, from new weights unless `warm_start` is set.

        With `early_stopping=True`, `X_val` and `y_val` are the validation set, and all of X trains.
        """
        return self._fit(X, y, sample_weight, X_val, y_val, incremental=False)

    @contextlib.contextmanager
    def _undone_on_error(self) -> Iterator[None]:
        before = self.__dict__.copy()
        try:
            yield
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise

    def _fit(self, X: Any, y: Any, sample_weight: Any, X_val: Any, y_val: Any, incremental: bool) -> Self:
        fresh = not (hasattr(self, "coefs_") and (self.warm_start or incremental))
        with self._undone_on_error():
            if fresh or not incremental:
                self._validate_params()
            self._check_combination(X_val, y_val, incremental)
            data = self._read(X, y, sample_weight, fresh, incremental)
            held_out = None if X_val is None else self._read(X_val, y_val, None, False, True)
            self._weigh_classes(data, held_out)
            random = check_random_state(self.random_state)
            network = self._new_network(data, random) if fresh else self._resumed_network(data)
            datasets = self._split(data, held_out, random)
            if fresh:
                self._train(network, *datasets, random, incremental)
        if not fresh:
            # The weights change in place, so after an error the records must stay as far on as they are.
            self._train(network, *datasets, random, incremental)
        return self

    def _check_combination(self, X_val: Any, y_val: Any, incremental: bool) -> None:
        lbfgs = self.solver == "lbfgs"
        if incremental and self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True")
        if self.dropout and lbfgs:
            raise ValueError("dropout needs solver='adam' or 'sgd': lbfgs needs a loss without noise.")
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be passed together.")
        if X_val is not None and (lbfgs or not self.early_stopping):
            raise ValueError("X_val and y_val need early_stopping=True, and solver='adam' or 'sgd'.")

    def _read(self, X: Any, y: Any, sample_weight: Any, fresh: bool, incremental: bool) -> Dataset:
        if not _are_plain(X, y):
            options = {"multi_output": True, "y_numeric": self._numeric_targets}
            X, y = validate_data(
                self, X, y, reset=fresh, accept_sparse=SPARSE_FORMATS, dtype=FLOATS, **options
            )
            if y.ndim == 2 and y.shape[1] == 1:
                y = column_or_1d(y.toarray() if hasattr(y, "toarray") else y, warn=True)
        elif fresh or hasattr(self, "feature_names_in_") or X.shape[1] != getattr(self, "n_features_in_", 0):
            validate_data(self, X, reset=fresh, skip_check_array=True)
        if isinstance(X, np.ndarray) and X.strides[1] > X.itemsize:
            X = np.ascontiguousarray(X)  # a DataFrame's layout would cost a cache miss for each value
        if sample_weight is not None:
            sample_weight = np.require(_check_sample_weight(sample_weight, X), np.float64, ["C", "A"])
        return Dataset(
            read_inputs("X", X, X.shape[1], None, None),
            self._read_targets(y, fresh, incremental),
            sample_weight,
        )

    def _hidden_sizes(self) -> list[int]:
        given = self.hidden_layer_sizes
        sizes = list(given) if hasattr(given, "__iter__") else [given]
        if any(isinstance(size, Real) and size <= 0 for size in sizes):
            raise ValueError(f"hidden_layer_sizes must be > 0, got {sizes}.")
        return [whole(f"hidden_layer_sizes[{layer}]", size, 1) for layer, size in enumerate(sizes)]

    def _settings(self) -> Settings:
        return self.activation, self.out_activation_, self.dropout, self.n_jobs

    def _adopt(self, network: Network) -> Network:
        self._network = network
        self.coefs_, self.intercepts_ = network.lists()
        self.n_layers_, self.n_outputs_ = len(network.sizes), network.sizes[-1]
        return network

    def _new_network(self, data: Dataset, random: np.random.RandomState) -> Network:
        outputs, self.out_activation_ = self._last_layer(data.targets)
        X = data.x.values
        network = Network([X.shape[1], *self._hidden_sizes(), outputs], X.dtype, self._settings())
        network.draw(random)
        for name in RECORDS:
            self.__dict__.pop(name, None)
        self.t_ = 0
        return self._adopt(network)

    def _resumed_network(self, data: Dataset) -> Network:
        network = old = self._network
        if (
            network is None
            or network.is_stale()
            or not network.holds(self.coefs_, self.intercepts_, self._settings())
        ):
            network = self._adopt(Network.copied(self.coefs_, self.intercepts_, self._settings()))
            if old is not None:
                network.load_train_state(*old.saved_train_state())
        self.__dict__.setdefault("t_", 0)
        self.__dict__.setdefault("_no_improvement_count", 0)
        if len(self._hidden_sizes()) != len(network.sizes) - 2:
            expected = f"{tuple(network.sizes[1:-1])}, as in coefs_, to go on training"
            raise ValueError(mismatch("hidden_layer_sizes", expected, self.hidden_layer_sizes))
        outputs, out_activation = self._last_layer(data.targets)
        if (outputs, out_activation) != (network.sizes[-1], self.out_activation_):
            raise ValueError(
                f"y and the loss need {outputs} {out_activation} output(s), but the fitted network has "
                f"{network.sizes[-1]} {self.out_activation_} output(s)."
            )
        return network

    def _split(
        self, data: Dataset, validation: Dataset | None, random: np.random.RandomState
    ) -> tuple[Dataset, Dataset | None]:
        cure = "'validation_fraction' or the size of your dataset" if validation is None else "X_val"
        if validation is not None and validation.targets.values.shape[1:] != data.targets.values.shape[1:]:
            raise ValueError("y_val must have as many columns as y.")
        if validation is None and self.early_stopping and self.solver != "lbfgs":
            data, validation = split(data, self.validation_fraction, random)
        require_weight(data, "training")
        if validation is not None:
            if len(validation) < 2:
                raise ValueError(f"The validation set is too small. Increase {cure}.")
            require_weight(validation, "validation")
        return data, validation

    def _train(
        self,
        network: Network,
        data: Dataset,
        validation: Dataset | None,
        random: np.random.RandomState,
        incremental: bool,
    ) -> None:
        with network.model.writing():
            if self.solver == "lbfgs":
                run_lbfgs(self, network, data)
            else:
                run_stochastic(self, network.model, data, validation, random, incremental)
        if not incremental:
            network.model.spare_workspace = None

    def _current(self) -> Network:
        """A network that computes what the estimator's attributes now say."""
        network = self._network
        if network is None:
            check_is_fitted(self, "coefs_")
            return Network.copied(self.coefs_, self.intercepts_, self._settings())
        if network.holds(self.coefs_, self.intercepts_, self._settings()):
            return network
        return network.stand_in(self.coefs_, self.intercepts_, self._settings())

    def _predict(self, network: Network, X: Any, kind: int) -> Array:
        out, values, known = None, X, self.__dict__.get("feature_names_in_")
        if known is not None:
            is_known = column_names(X) == tuple(known.tolist()) and hasattr(X, "to_numpy")
            values = X.to_numpy() if is_known else None
        rows = len(values) if type(values) is np.ndarray and values.ndim == 2 else 0
        # Asking joblib, let alone copying the weights, would be much of the time for one row.
        if rows != 1 and network.is_stale():
            network = network.stand_in(*network.lists(), network.settings)
        if rows:
            # The engine declines whatever is amiss, and scikit-learn's validation then words the error.
            out = network.model.engine.try_plain_array(
                values if values.dtype.kind != "i" else values.astype(float), kind
            )
        if out is None:
            values = validate_data(self, X, reset=False, accept_sparse=SPARSE_FORMATS)
            out = network.model.predict(values, kind)
        if kind == OUTPUTS and values.dtype is not out.dtype:
            return out.astype(np.promote_types(values.dtype, out.dtype), copy=False)
        return out

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if (network := state.pop("_network", None)) is not None:
            state["_train_state"] = FORMAT_VERSION, *network.saved_train_state()
        if self._optimizer is not None:
            state["_optimizer"] = asdict(self._optimizer)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        pickles.migrate_drop_in(state)
        saved = state.pop("_train_state", None)
        super().__setstate__(state)
        if isinstance(self._optimizer, dict):
            self._optimizer = Solver(**self._optimizer)
        if saved is not None:
            require_known_version("the pickled estimator", saved[0])
            # Arrays that the user left misshapen still load; their first use names the fault.
            with contextlib.suppress(TypeError, ValueError):
                network = Network.copied(self.coefs_, self.intercepts_, self._settings())
                self._adopt(network).load_train_state(*saved[1:])


def is_stochastic(estimator: BaseMLP) -> bool:
    if estimator.solver == "lbfgs":
        raise AttributeError(
            "partial_fit is only available for stochastic optimizers. lbfgs is not stochastic."
        )
    return True
