"""Everything that a network holds: its engine, the schema of its data, and its training state."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from zlib_ng.zlib_ng import crc32

from . import _engine
from ._architecture import Architecture
from ._checks import Array, choice, require_finite, whole
from ._data import Inputs, Schema, are_indices, read_inputs
from ._initialization import draw_parameters
from ._narrow import NarrowWeights
from ._settings import Adam, Optimizer

ABSURD_WEIGHT = 1e6
PARAMETER_KINDS = "weights", "biases", "norm_gains", "norm_biases"


def despite_ctrl_c(change: Callable[..., None], *arguments: Any) -> None:
    """Never leave the change half made. Making it twice must do no harm."""
    try:
        change(*arguments)
    except KeyboardInterrupt:
        change(*arguments)
        raise


@dataclass
class TrainState:
    """Where training stands. The seed and the two counts are the whole random stream."""

    optimizer: Optimizer = field(default_factory=Adam)
    moments: tuple[Array, ...] = ()  # laid out like the parameters
    optimizer_steps: int = 0
    steps: int = 0
    epochs: int = 0
    mean_weight: tuple[float, int] = (0.0, 0)  # of the weighted rows that a stream has had, and their count
    default_recipe: bool = True  # the user has never given an optimizer or a schedule


class Model:
    def __init__(
        self,
        architecture: Architecture,
        seed: object = None,
        threads: object = None,
        backend: object = "auto",
    ) -> None:
        """A network of zeros."""
        self.architecture = shape = architecture
        self.seed = int.from_bytes(os.urandom(8)) if seed is None else whole("seed", seed, 0, 2**64 - 1)
        self.backend = choice("backend", backend, _engine.BACKENDS)
        self.asked_threads = None if threads is None else whole("threads", threads, 1, _engine.MOST_THREADS)
        self.threads = _engine.allowed_threads(1 if self.backend == "naive" else self.asked_threads)
        self.isa = _engine.current_isa()
        self.engine = _engine.Network(
            shape.ops,
            shape.output,
            shape.dtype,
            self.isa,
            _engine.uses_dot_products(),
            self.backend,
            self.threads,
        )
        if self.engine.uses_blas:
            _engine.load_blas()
        self.weights, self.biases = self.engine.views(self.engine.parameters)
        # If it is quantized: to what, and each dense layer's narrow weights, or None where it keeps float32.
        self.precision: str | None = None
        self.narrow_weights: list[NarrowWeights | None] = [None] * len(self.weights)
        self.standardize: bool | None = None  # None decides by the data
        self.drew_weights = False  # rather than being given them
        # Of the first layer's and the last layer's random start, to tell whether the user has changed them.
        self.drawn_checksums: list[int | None] = [None, None]
        self.set_schema(Schema())
        self.train_state = TrainState()
        self.history: dict[str, list[float]] = {"loss": []}
        self.best_epoch: int | None = None
        # Kept between the calls of a stream, with what it was planned for.
        self.spare_workspace: tuple[object, _engine.Workspace] | None = None
        self.spare_copies: list[Array] = []  # the memory of a stream's checkpoint
        self.stream: _engine.Stream | None = None
        self.spare_backward: dict[object, Any] = {}
        self._spare_optimizer: tuple[Optimizer, tuple[Array, ...], _engine.Optimizer] | None = None
        self.tapes = 0, 0  # the last step at which one was made, and how many were

    def views(self, buffer: Array | None = None) -> dict[str, list[Array]]:
        """All the parameters by kind, or their places in a buffer that is laid out like them."""
        buffer = self.engine.parameters if buffer is None else buffer
        groups = *self.engine.views(buffer), *self.engine.views(buffer, "norm")
        return dict(zip(PARAMETER_KINDS, groups, strict=True))

    def draw_weights(self) -> None:
        draw_parameters(self.architecture.ops, self.weights, self.biases, self.seed)
        for gain in self.views()["norm_gains"]:
            gain.fill(1)
        self.set_origin(True, True, True)

    def freeze(self, precision: str, narrow: list[NarrowWeights | None]) -> None:
        """The parameters keep the same weights as floats, for derivatives, CSR input and the user's eyes."""
        for view, weights in zip(self.weights, narrow, strict=True):
            if weights:
                view[...] = weights.widened()
        self.precision, self.narrow_weights = precision, narrow
        self.engine.freeze(narrow)
        self.weights, self.biases = self.engine.views(self.engine.parameters)

    def set_origin(self, drew_weights: bool, first_as_drawn: bool, last_as_drawn: bool) -> None:
        self.drew_weights = drew_weights
        self.drawn_checksums = [
            self.checksum(0) if first_as_drawn else None,
            self.checksum(-1) if last_as_drawn else None,
        ]

    def checksum(self, layer: int) -> int:
        """Of what a scaling would change the meaning of: the first weights, or the whole last layer."""
        if not self.weights:
            return 0
        weights, biases = self.engine.stored_layer(layer)
        return crc32(biases.data, crc32(weights.data)) if layer else crc32(weights.data)

    def is_as_drawn(self, layer: int) -> bool:
        return self.drawn_checksums[layer] is not None and self.drawn_checksums[layer] == self.checksum(layer)

    def set_schema(self, schema: Schema) -> None:
        despite_ctrl_c(self._set_schema, schema)

    def _set_schema(self, schema: Schema) -> None:
        self.schema = schema
        self.engine.set_scalings(schema.input_scaling, schema.target_scaling)
        classes = schema.classes
        self.labels = None if classes is None or are_indices(classes) else classes

    def use_optimizer(self, optimizer: Optimizer) -> None:
        """New settings keep the state; another kind of optimizer starts afresh."""
        state = self.train_state
        if optimizer is state.optimizer and len(state.moments) == optimizer.n_moments:
            return
        if type(optimizer) is not type(state.optimizer):
            state = replace(state, moments=(), optimizer_steps=0)
        moments = state.moments[: optimizer.n_moments]
        while len(moments) < optimizer.n_moments:
            moments += (self.engine.zeros(),)
            # A fresh page that is read before it is written faults twice, and interrupts the other cores.
            moments[-1].fill(0)
        self.train_state = replace(state, optimizer=optimizer, moments=moments)

    def engine_optimizer(self, **overrides: Any) -> _engine.Optimizer:
        """The present optimizer with its state. `overrides` replace its settings."""
        state = self.train_state
        spare = None if overrides else self._spare_optimizer
        if (
            spare
            and spare[0] is state.optimizer
            and spare[1] is state.moments
            and spare[2].steps == state.optimizer_steps
        ):
            return spare[2]
        settings = state.optimizer.engine_settings() | overrides
        compiled = _engine.Optimizer(
            self.engine, moments=state.moments, steps=state.optimizer_steps, **settings
        )
        self._spare_optimizer = None if overrides else (state.optimizer, state.moments, compiled)
        return compiled

    def workspace_for(
        self, x: Inputs, batch: int, lazy: bool = False, bfloat16: bool = False
    ) -> _engine.Workspace:
        job = batch, len(self.train_state.moments), lazy, bfloat16
        plan = *job, self.engine.multiplies_csr(x.matrix, lazy)
        if self.spare_workspace is None or self.spare_workspace[0] != plan:
            self.spare_workspace = plan, _engine.Workspace(self.engine, x.matrix, *job)
        return self.spare_workspace[1]

    def writing(self) -> _engine.Writing:
        """Other threads get an error, not torn weights, if they use the network meanwhile."""
        return _engine.Writing(self.engine)

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Raises if another thread's fit overlaps the block."""
        token = self.engine.begin_reading()
        yield
        self.engine.end_reading(token)

    def read(self, X: Any, name: str = "X") -> Inputs:
        schema = self.schema
        return read_inputs(name, X, self.architecture.inputs, schema.columns, schema.example_shape)

    def run(self, x: Inputs, kind: int, rows: Array | None = None, **extras: Any) -> Array:
        try:
            return self.engine.predict(x.matrix, kind, rows, **extras)
        except _engine.NotFinite as error:
            row = int(error.args[0] if rows is None else rows[error.args[0]])
        x.require_finite_row(row)
        problem = f"row {row} of {x.name} overflows {self.architecture.dtype}"
        self.require_sound_parameters(problem)
        raise ValueError(
            f"{problem} inside the network; its largest value is "
            f"{abs(x.row(row).astype(np.longdouble)).max():.3g} in size"
        )

    def predict(self, X: Any, kind: int) -> Array:
        """For any input; one example alone loses the first axis."""
        out = self.engine.try_plain_array(X, kind)
        if out is not None:
            return out
        x = self.read(X)
        out = self.run(x, kind)
        return out[0, ...] if x.single else out

    def dense_inputs(self, x: Inputs, first: int, rows: Array | None = None) -> list[Array]:
        """What each dense layer from the `first` on reads."""
        shape = self.architecture
        tensors = {
            op.source: np.empty((len(x if rows is None else rows), op.inputs), shape.dtype)
            for op in shape.dense_ops[first:]
        }
        self.run(x, _engine.LABELS, rows, hidden=[tensors.get(tensor) for tensor in range(len(shape.ops))])
        return list(tensors.values())

    def require_finite_parameters(self) -> None:
        for name, arrays in self.views().items():
            for layer, values in enumerate(arrays):
                require_finite(f"{name}[{layer}]", values)

    def require_sound_parameters(self, problem: str) -> None:
        """After an overflow: raise if the weights, not the data, are to blame."""
        self.require_finite_parameters()
        largest = float(abs(self.engine.parameters).max(initial=0))
        if largest > ABSURD_WEIGHT:
            raise ValueError(
                f"{problem}: the network's weights are as large as {largest:.3g}. If training at too high a "
                "rate made them so, start again with a new network"
            )


def _copy(to: Array, source: Array) -> None:
    to[...] = source


class Snapshot:
    """A copy of what training changes. It is restored in place, so the user's views stay live."""

    def __init__(
        self, model: Model, with_train_state: bool = True, memory: list[Array] | None = None
    ) -> None:
        """`memory` is a list that holds the copies, and that an earlier snapshot may have left."""
        self._model, self._with_train_state = model, with_train_state
        self._copies = [] if memory is None else memory
        self.retake()

    def retake(self, copy_to: Callable[[Array, Array], None] = _copy) -> None:
        model = self._model
        self._schema, self._train_state = model.schema, TrainState(**vars(model.train_state))
        self._buffers = [
            model.engine.parameters,
            *(model.train_state.moments if self._with_train_state else ()),
        ]
        del self._copies[len(self._buffers) :]
        while len(self._copies) < len(self._buffers):
            self._copies.append(model.engine.zeros())
        for copy, buffer in zip(self._copies, self._buffers, strict=True):
            copy_to(copy, buffer)

    def restore(self) -> None:
        despite_ctrl_c(self._restore)

    def _restore(self) -> None:
        for copy, buffer in zip(self._copies, self._buffers, strict=True):
            buffer[...] = copy
        self._model.set_schema(self._schema)
        if self._with_train_state:
            self._model.train_state = replace(self._train_state)
