"""Each column's contribution to a prediction, by integrated gradients."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from .._architecture import Architecture
from .._checks import Array
from .._engine import JACOBIAN
from .._model import Model
from ..layers import Scale
from ._encoder import Inputs, TableEncoder
from ._fitted import Blend, Member
from ._member import Work

PATH_POINTS = 8  # from the average row to the one explained; the members of a recipe share them out
CELLS_PER_BLOCK = 1 << 21
IMPORTANCE_OUTPUTS = 2000  # rows times outputs that are explained


@dataclass
class Explanation:
    """`base_values + values.sum(axis=1)` is the prediction: a value, or each class's probability."""

    values: Array  # (rows, columns) or (rows, columns, classes)
    base_values: Array  # (rows,) or (rows, classes): the prediction for the average inputs
    data: Array  # (rows, columns): the cells
    feature_names: list[str]

    def _for_shap(self) -> Any:
        """Where shap is installed, the same as a `shap.Explanation`, since its plots take no other class."""
        try:
            import shap
        except ImportError:
            return self
        return shap.Explanation(self.values, self.base_values, self.data, feature_names=self.feature_names)


def _after_first_layer(model: Model) -> Model:
    shape = model.architecture
    layers = list(shape.layers[1:]) or [Scale(1)]
    rest = Model(Architecture.of_layers(shape.sizes[1], layers, shape.output, shape.dtype), seed=0, threads=1)
    for own, values in zip(rest.weights + rest.biases, model.weights[1:] + model.biases[1:], strict=True):
        own[...] = values
    return rest


class Explainer:
    """The gradients are taken by the first layer's outputs, which are few however many the inputs are."""

    def __init__(self, encoder: TableEncoder, blend: Blend) -> None:
        self._blend, self._means, self._owners = blend, encoder.input_means, encoder.input_columns()
        self._rests = [_after_first_layer(member.model) for member in blend.members]
        average = Inputs(
            self._means[None].astype(np.float32), sparse.csr_array((1, encoder.sparse_widths[-1]))
        )
        self._raw_base = blend.uncalibrated(average)[0]
        self.base = blend.calibration(self._raw_base)

    def _of_member(
        self,
        member: Member,
        rest: Model,
        inputs: Inputs,
        moved: Array,
        points: Array,
        total: tuple[Array, Array],
    ) -> None:
        """Adds to the contributions (outputs, rows, dense inputs) and (outputs, sparse entries)."""
        weights, n_dense = member.model.weights[0], member.n_dense
        dense, embeddings = weights[:, :n_dense], weights[:, n_dense:].T
        start = dense @ self._means[:n_dense].astype(np.float32) + member.model.biases[0]
        path = moved[:, :n_dense] @ dense.T
        if member.n_sparse:
            path += inputs.sparse[:, : member.n_sparse] @ embeddings
        each = [share * rest.predict(start + place * path, JACOBIAN) for place, share in points.tolist()]
        slopes = np.sum(each, axis=0).transpose(1, 0, 2)
        total[0][:, :, :n_dense] += slopes @ dense
        if member.n_sparse:
            entries = inputs.sparse.tocoo()
            own = entries.col < member.n_sparse
            total[1][:, own] += np.einsum(
                "oeh,eh->oe", slopes[:, entries.row[own]], embeddings[entries.col[own]]
            )

    def _integrated(self, inputs: Inputs) -> Array:
        """(rows, columns, outputs), before calibration."""
        blend, (n_rows, width), n_outputs = self._blend, inputs.dense.shape, len(self.base)
        moved, entries = inputs.dense - self._means.astype(np.float32), inputs.sparse.tocoo()
        total = (
            np.zeros((n_outputs, n_rows, width), np.float32),
            np.zeros((n_outputs, entries.nnz), np.float32),
        )
        # Members with the same share are one recipe's folds, and so are much alike.
        for share in np.unique(blend.shares):
            alike = np.flatnonzero(blend.shares == share)
            each = -(-PATH_POINTS // len(alike))
            places = (np.arange(each * len(alike)).reshape(each, -1).T + 0.5) / (each * len(alike))
            for i, own in zip(alike, places, strict=True):
                points = np.column_stack([own, np.full(each, share / each)])
                self._of_member(blend.members[i], self._rests[i], inputs, moved, points, total)
        dense_owners, sparse_owners = self._owners
        by_output = [
            (dense * moved) @ dense_owners
            + sparse.csr_array((values, entries.coords), entries.shape) @ sparse_owners
            for dense, values in zip(*total, strict=True)
        ]
        return np.stack(by_output, axis=-1).astype(np.float64)

    def _contributions(self, inputs: Inputs) -> Array:
        values, raw = self._integrated(inputs), self._blend.uncalibrated(inputs)
        change, raw_change = self._blend.calibration(raw) - self.base, raw - self._raw_base
        stretch = np.full(change.shape, self._blend.calibration.slope)
        np.divide(change, raw_change, out=stretch, where=abs(raw_change) > 1e-4)
        values *= stretch.clip(0, 3)[:, None]
        # What a few points miss of the integral goes to the columns in proportion.
        sizes = abs(values) + 1e-30
        return np.asarray(
            values + (change - values.sum(axis=1))[:, None] * sizes / sizes.sum(axis=1, keepdims=True)
        )

    def __call__(self, inputs: Inputs) -> Array:
        """(rows, columns, outputs)"""
        n_rows, width = inputs.dense.shape
        step = max(1, CELLS_PER_BLOCK // (len(self.base) * (width + 128 + 64 * inputs.sparse.nnz // n_rows)))
        blocks = (slice(first, first + step) for first in range(0, n_rows, step))
        return np.concatenate(
            [self._contributions(Inputs(inputs.dense[b], inputs.sparse[b])) for b in blocks]
        )


def importances(encoder: TableEncoder, work: Work, by_split: Iterable[Blend]) -> Array:
    """Each column's share of the fall in the held-out loss that comes of knowing the row."""
    targets, gains = work.targets, np.zeros(len(encoder.columns))
    count = max(2, IMPORTANCE_OUTPUTS // (targets.n_outputs * len(work.splits)))
    for held, blend in zip(work.splits.held, by_split, strict=True):
        rows = held[:: -(-len(held) // count)]
        explainer, inputs = Explainer(encoder, blend), work.inputs(rows)
        halfway = (explainer.base + blend.predict(inputs)) / 2
        slopes = targets.errors(halfway, rows) * targets.error_weights(halfway, rows)[:, None]
        gains -= np.einsum("rco,ro->c", explainer(inputs), slopes)
    return np.asarray(gains.clip(0) / (gains.clip(0).sum() or 1))
