"""What every importer does: turn a chain of products, scalings and activations into a model."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _engine
from .._architecture import MOST_LAYERS, Architecture
from .._checks import Array, choice
from .._data import Columns, Scaling, Schema, check_classes
from .._model import Model
from .._parameters import Parameters
from .._settings import Activation

MOST_IDENTITY_WEIGHTS = 4096**2
_FINAL_ONLY = ("softmax", "exp")


@contextlib.contextmanager
def importing(part: str) -> Iterator[None]:
    """Name the source's layer in any refusal."""
    try:
        with np.errstate(all="ignore"):  # `Chain.build` refuses what is not finite
            yield
    except ValueError as error:
        raise ValueError(f"cannot import {part}: {error}") from None


def plain_kind(value: object, kinds: Iterable[type], methods: Iterable[str]) -> type | None:
    """Which of `kinds` the value is; None also if it replaces any of `methods`."""
    for owner in (value, *type(value).__mro__):
        if any(owner is kind for kind in kinds):
            return owner if isinstance(owner, type) else None
        if any(method in getattr(owner, "__dict__", ()) for method in methods):
            break
    return None


@dataclass
class _Layer:
    weights: Array  # (outputs, inputs), float64
    biases: Array
    activation: Activation | None = None
    dropout: float = 0.0


@dataclass
class _Affine:
    """`(x - offset) * scale + shift`, column by column. A large offset stays apart, for precision."""

    offset: Array
    scale: Array
    shift: Array

    @property
    def intercept(self) -> Array:
        return np.asarray(self.shift - self.offset * self.scale)


class Chain:
    """Call the steps in the source's order, then `build`. Folding is done in float64."""

    def __init__(self) -> None:
        self.classes: Any = None
        self.columns: Columns | None = None
        self.example_shape: tuple[int, ...] | None = None
        self._layers: list[_Layer] = []
        self._dtype = np.dtype(np.float32)
        self._width: int | None = None
        self._pending: _Affine | None = None
        self._input_scaling: Scaling | None = None
        self._widened = False
        self._identity_weights = 0

    def _expect(self, width: int) -> None:
        if self._layers and self._layers[-1].activation in _FINAL_ONLY:
            raise ValueError(f"it follows {self._layers[-1].activation}, which can only end a network")
        if self._width not in (None, width):
            raise ValueError(f"it takes {width} values, but the step before it gives {self._width}")
        self._width = width

    def _fold_back(self) -> None:
        """Move a scaling that directly follows a product into that product."""
        if self._pending and self._layers and (last := self._layers[-1]).activation is None:
            pending, self._pending = self._pending, None
            last.weights *= pending.scale[:, None]
            last.biases = (last.biases - pending.offset) * pending.scale + pending.shift

    def affine(self, width: int, offset: Any = 0.0, scale: Any = 1.0, shift: Any = 0.0) -> None:
        """`(x - offset) * scale + shift`, each a number or one for each column."""
        self._expect(width)
        offset, scale, shift = (
            np.broadcast_to(np.asarray(part, np.float64), width) for part in (offset, scale, shift)
        )
        if before := self._pending:
            offset, scale, shift = (
                before.offset,
                before.scale * scale,
                (before.shift - offset) * scale + shift,
            )
        self._pending = _Affine(offset, scale, shift)

    def batch_norm(self, mean: Array, variance: Array, epsilon: float, gain: Any, bias: Any) -> None:
        self.affine(len(mean), mean, gain / np.sqrt(variance.astype(np.float64) + epsilon), bias)

    def linear(self, weights: Array, biases: Array | None = None) -> None:
        """`weights` has shape (outputs, inputs)."""
        if weights.dtype not in (np.float32, np.float64) or weights.ndim != 2:
            raise ValueError(
                f"its weights must be a float32 or float64 matrix, got {weights.dtype} {weights.shape}"
            )
        if len(self._layers) == MOST_LAYERS:
            raise ValueError(f"a network has at most {MOST_LAYERS:,} layers")
        self._expect(weights.shape[1])
        self._fold_back()
        self._dtype = np.promote_types(self._dtype, weights.dtype)
        layer = _Layer(weights.astype(np.float64), np.zeros(len(weights)))
        if biases is not None:
            layer.biases += biases
        if (pending := self._pending) and self._layers:
            layer.biases += layer.weights @ pending.intercept
            layer.weights *= pending.scale
        elif pending:
            live = pending.scale != 0
            offset = pending.offset - np.where(live, pending.shift / pending.scale, 0)
            self._input_scaling = Scaling(offset, pending.scale)
            layer.biases += layer.weights @ np.where(live, 0, pending.shift)
        self._layers.append(layer)
        self._width, self._pending, self._widened = len(weights), None, False

    def _pass_on(self) -> None:
        """A product that changes nothing, where the source has none after an activation."""
        width = len(self._layers[-1].biases)
        self._identity_weights += width**2
        if self._identity_weights > MOST_IDENTITY_WEIGHTS:
            raise ValueError(
                "activations with no linear layer after them would need identity matrices of over "
                f"{MOST_IDENTITY_WEIGHTS:,} weights"
            )
        self.linear(np.eye(width, dtype=np.float32))

    def activate(self, activation: Activation) -> None:
        """A hidden activation, or "softmax" or "exp" at the very end."""
        if activation == "identity":
            return
        if not self._layers:
            raise ValueError("an activation cannot come before the first linear layer")
        if self._layers[-1].activation is not None:
            self._pass_on()
        self._fold_back()
        self._layers[-1].activation = activation

    def dropout(self, rate: float) -> None:
        """Dropout has no part in prediction. A hidden layer keeps its rate for further training."""
        if self._layers:
            last = self._layers[-1]
            last.dropout += rate - last.dropout * rate

    def widen(self) -> None:
        """The source goes on in float64, so a last scaling must not be rounded into the weights."""
        self._fold_back()
        self._widened = True

    @property
    def ending(self) -> str:
        """The output function that the source applies itself."""
        last = self._layers[-1].activation if self._layers and not self._pending else None
        return last if isinstance(last, str) and last in _engine.OUTPUT_FUNCTIONS else "identity"

    def _end(self, output: str | None) -> tuple[str, Scaling | None]:
        """Leave a bare product last. Returns the output function and the target scaling."""
        ending = self.ending
        output = ending if output is None else choice("output", output, _engine.OUTPUT_FUNCTIONS)
        # A sigmoid can also be a hidden activation, which lets a regression end in one.
        if ending not in ("identity", output) and (ending, output) != ("sigmoid", "identity"):
            raise ValueError(
                f'the model ends in {ending}, which output="{output}" would drop; leave `output` out, and '
                "call `logits` for the values before it"
            )
        if output == ending != "identity":
            return output, None
        if self._layers[-1].activation is not None:
            self._pass_on()
        if self._widened and output == "identity" and self._pending and self._pending.scale.all():
            return output, Scaling(self._pending.intercept, 1 / self._pending.scale)
        self._fold_back()
        return output, None

    def build(
        self,
        output: str | None,
        *,
        classes: Any = None,
        dtype: Any = None,
        seed: int | None = None,
        threads: int | None = None,
        backend: str = "auto",
    ) -> Model:
        with importing("this model"):
            if not self._layers:
                raise ValueError("it has no linear layer")
            output, target_scaling = self._end(output)
            for scaling in filter(None, (self._input_scaling, target_scaling)):
                if not np.isfinite([scaling.offset, scaling.scale]).all():
                    raise ValueError("its scaling has NaN or infinity")
            layers = self._layers
            shape = Architecture.checked(
                [layers[0].weights.shape[1], *(len(layer.biases) for layer in layers)],
                [layer.activation or "identity" for layer in layers[:-1]],
                [layer.dropout for layer in layers[:-1]],
                output,
                self._dtype if dtype is None else dtype,
            )
            if self.columns is not None and len(self.columns) != shape.sizes[0]:
                raise ValueError(f"it names {len(self.columns)} columns but takes {shape.sizes[0]}")
            classes = self.classes if classes is None else classes
            labels = None if classes is None else check_classes(classes, shape.n_classes)
            model = Model(shape, seed, threads, backend)
            Parameters("weights", model.weights, model.engine).assign([layer.weights for layer in layers])
            Parameters("biases", model.biases, model.engine).assign([layer.biases for layer in layers])
        model.set_schema(
            Schema(labels, self.columns, self.example_shape, self._input_scaling, target_scaling)
        )
        return model
