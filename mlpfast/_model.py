"""Everything that a network holds: its engine, what it has learnt about the data, and its training state."""

import contextlib
import os
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from . import _machine, _native
from ._architecture import Architecture
from ._checks import Array, choice, whole
from ._inputs import Columns, Inputs, read_inputs
from ._scaling import Scaling
from ._settings import Adam, Optimizer
from ._targets import are_indices

ABSURD_WEIGHT = 1e6


def despite_ctrl_c(change: Callable[..., None], *arguments: Any) -> None:
    """Never leave the change half made. Making it twice must do no harm."""
    try:
        change(*arguments)
    except KeyboardInterrupt:
        change(*arguments)
        raise


@dataclass(frozen=True, eq=False)
class Knowledge:
    """What the first fit settles for good."""

    classes: Array | None = None
    columns: Columns | None = None
    example_shape: tuple[int, ...] | None = None  # of images
    input_scaling: Scaling | None = None
    target_scaling: Scaling | None = None
    fitted: bool = False
    target_columns: Columns | None = None


@dataclass
class Progress:
    """Where training stands. The seed and the two counts are the whole random stream."""

    optimizer: Optimizer = field(default_factory=Adam)
    moments: tuple[Array, ...] = ()  # laid out like the parameters
    optimizer_steps: int = 0
    steps: int = 0
    epochs: int = 0
    mean_weight: tuple[float, int] = (0.0, 0)  # of the weighted rows that a stream has had, and their count


class Model:
    def __init__(
        self,
        architecture: Architecture,
        seed: object = None,
        threads: object = None,
        backend: object = "auto",
    ) -> None:
        """A network of zeros."""
        self.architecture = architecture
        self.seed = int.from_bytes(os.urandom(8)) if seed is None else whole("seed", seed, 0, 2**64 - 1)
        self.backend = choice("backend", backend, _native.BACKENDS)
        self.asked_threads = None if threads is None else whole("threads", threads, 1, _machine.MOST_THREADS)
        # Capped by the machine's CPUs, not by this process's share, so that the bits do not depend on that.
        wanted = self.asked_threads or _machine.default_threads()
        self.threads = 1 if self.backend == "naive" else min(wanted, _machine.machine_cores())
        self.isa = _machine.current_isa()
        _native.set_cores(_machine.usable_cores())
        self.engine = _native.Network(
            architecture.layers(),
            architecture.output,
            architecture.dtype,
            self.isa,
            self.backend,
            self.threads,
        )
        if self.engine.uses_blas:
            _machine.load_blas()
        self.weights, self.biases = self.engine.views(self.engine.parameters)
        self.standardize: bool | None = None  # None decides by the data
        self.drawn_checksum: int | None = None  # of the random start, to tell whether the user has changed it
        self.know(Knowledge())
        self.progress = Progress()
        self.history: dict[str, list[float]] = {"loss": []}
        self.best_epoch: int | None = None
        # Kept between the calls of a stream, with what it was planned for.
        self.spare_trainer: tuple[object, _native.Trainer] | None = None

    def draw_weights(self) -> None:
        """Normal weights that keep the signal's variance: He's before a rectifier, else LeCun's."""
        random = np.random.default_rng(self.seed)
        for weights, (inputs, outputs, activation, *_) in zip(
            self.weights, self.architecture.layers(), strict=True
        ):
            gain = 1 if activation in ("identity", "tanh", "sigmoid") else 2
            values = random.standard_normal((outputs, inputs), np.float32)
            values *= np.float32((gain / inputs) ** 0.5)
            weights[...] = values
        self.drawn_checksum = self.checksum()

    def checksum(self) -> int:
        return zlib.crc32(self.engine.parameters.data)

    def know(self, knowledge: Knowledge) -> None:
        despite_ctrl_c(self._know, knowledge)

    def _know(self, knowledge: Knowledge) -> None:
        self.knowledge = knowledge
        self.engine.set_scalings(knowledge.input_scaling, knowledge.target_scaling)
        classes = knowledge.classes
        self.labels = None if classes is None or are_indices(classes) else classes

    def use_optimizer(self, optimizer: Optimizer) -> None:
        """New settings keep the state; another kind of optimizer starts afresh."""
        progress = self.progress
        if type(optimizer) is not type(progress.optimizer):
            progress = replace(progress, moments=(), optimizer_steps=0)
        moments = progress.moments[: optimizer.n_moments]
        while len(moments) < optimizer.n_moments:
            moments += (self.engine.zeros(),)
            # A fresh page that is read before it is written faults twice, and interrupts the other cores.
            moments[-1].fill(0)
        self.progress = replace(progress, optimizer=optimizer, moments=moments)

    def writing(self) -> _native.Writing:
        """Other threads get an error, not torn weights, if they use the network meanwhile."""
        return _native.Writing(self.engine)

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Raises if another thread's fit overlaps the block."""
        token = self.engine.begin_reading()
        yield
        self.engine.end_reading(token)

    def read(self, X: Any, name: str = "X") -> Inputs:
        known = self.knowledge
        return read_inputs(name, X, self.architecture.sizes[0], known.columns, known.example_shape)

    def predict(self, x: Inputs, answer: int, rows: Array | None = None, **extras: Any) -> Array:
        try:
            return self.engine.predict(x.table, answer, rows, **extras)
        except _native.NotFinite as error:
            row = int(error.args[0] if rows is None else rows[error.args[0]])
        x.require_finite_row(row)
        problem = f"row {row} of {x.name} overflows {self.architecture.dtype}"
        self.require_sound_parameters(problem)
        raise ValueError(
            f"{problem} inside the network; its largest value is "
            f"{abs(x.row(row).astype(np.longdouble)).max():.3g} in size"
        )

    def answer(self, X: Any, answer: int) -> Array:
        """For any input; one example alone loses the first axis."""
        out = self.engine.try_plain_array(X, answer)
        if out is not None:
            return out
        x = self.read(X)
        out = self.predict(x, answer)
        return out[0, ...] if x.single else out

    def require_finite_parameters(self) -> None:
        for name, arrays in (("weights", self.weights), ("biases", self.biases)):
            for layer, values in enumerate(arrays):
                for place in np.argwhere(~np.isfinite(values))[:1]:
                    raise ValueError(f"{name}[{layer}] has {values[tuple(place)]} at {place.tolist()}")

    def require_sound_parameters(self, problem: str) -> None:
        """After an overflow: raise if the weights, not the data, are to blame."""
        self.require_finite_parameters()
        largest = float(abs(self.engine.parameters).max())
        if largest > ABSURD_WEIGHT:
            raise ValueError(
                f"{problem}: the network's weights are as large as {largest:.3g}. If training at too high a "
                "rate made them so, start again with a new network"
            )


class Snapshot:
    """A copy of what training changes. It is restored in place, so the user's views stay live."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._copies: list[Array] = []
        self.retake()

    def retake(self, copy_to: Callable[[Array, Array], None] = np.copyto) -> None:
        model = self._model
        self._knowledge, self._progress = model.knowledge, replace(model.progress)
        self._buffers = [model.engine.parameters, *model.progress.moments]
        del self._copies[len(self._buffers) :]
        self._copies += [model.engine.zeros() for _ in self._buffers[len(self._copies) :]]
        for copy, buffer in zip(self._copies, self._buffers, strict=True):
            copy_to(copy, buffer)

    def restore(self) -> None:
        despite_ctrl_c(self._restore)

    def _restore(self) -> None:
        for copy, buffer in zip(self._copies, self._buffers, strict=True):
            buffer[...] = copy
        self._model.know(self._knowledge)
        self._model.progress = replace(self._progress)
