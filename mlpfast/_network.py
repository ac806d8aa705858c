"""The public face of a network."""

from __future__ import annotations  # or inspect.signature would miss the names that only mypy imports

import ctypes
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from . import _checks, _composition
from ._architecture import Architecture
from ._checks import Array, mismatch
from ._data import Columns, Scaling, check_classes, prepare_data, real_array
from ._engine import JACOBIAN, LABELS, LOG_OUTPUTS, LOGITS, OUTPUTS
from ._inspection import Explanation, Summary, explain
from ._model import Model
from ._parameters import Parameters
from ._quantization import quantized
from ._settings import Activation, Loss, Optimizer, Schedule
from ._training import FitConfig, FullBatch, Gradients, Objective, Tape, apply, evaluate, fit
from .layers import Layer

if TYPE_CHECKING:
    from ._io import FilePath

ClassWeight = str | Mapping[Any, float] | Sequence[float] | Array | None


class MLP:
    """A multilayer perceptron: each layer computes `Z = A Wᵀ + 1 bᵀ`, then an activation.

    `sizes` lists the widths from the inputs to the outputs, as in `[784, 128, 10]`.

    - activation: "relu", "leaky_relu", "tanh", "sigmoid", "gelu", "gelu_tanh", "silu", "elu", "softplus",
      "mish", "sine", "clip", "identity", `LeakyReLU(slope)`, `ELU(alpha)`, `Clip(low, high)`, or a list
      with one for each hidden layer.
    - output: "softmax" (classes), "sigmoid" (binary, multilabel), "identity" (regression) or "exp" (counts).
    - dropout: the share of hidden units dropped in training, or a list with one for each hidden layer.
    - standardize: whether training scales inputs and regression targets. "auto" does so if they are far from
      order one, unless you set the weights that act on them.
    - classes: the labels, in the order of the outputs. By default the first fit finds them.
    - dtype: "float32" or "float64".
    - seed: fixes the random start, the shuffling and the dropout.
    - threads: the most that a call may use. By default, the cores that this process may run on.
    - backend: "auto", "blas", "fused" or "naive": what computes the matrix products.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        *,
        activation: Activation | Sequence[Activation] = "relu",
        output: str = "softmax",
        dropout: float | Sequence[float] = 0.0,
        standardize: bool | str = "auto",
        classes: Any = None,
        dtype: Any = "float32",
        seed: int | None = None,
        threads: int | None = None,
        backend: str = "auto",
    ) -> None:
        shape = Architecture.checked(sizes, activation, dropout, output, dtype)
        self._start(Model(shape, seed, threads, backend), standardize, classes)

    def _start(self, model: Model, standardize: bool | str, classes: Any) -> None:
        model.standardize = _checks.flag_or_auto("standardize", standardize)
        if classes is not None:
            model.set_schema(
                replace(model.schema, classes=check_classes(classes, model.architecture.n_classes))
            )
        model.draw_weights()
        self._model = model

    @classmethod
    def from_layers(
        cls,
        inputs: int,
        layers: Sequence[Layer],
        *,
        output: str = "softmax",
        standardize: bool | str = "auto",
        classes: Any = None,
        dtype: Any = "float32",
        seed: int | None = None,
        threads: int | None = None,
        backend: str = "auto",
    ) -> Self:
        """A network of activations and the layers in `mlpfast.layers`. The options are the constructor's."""
        net = cls.__new__(cls)
        net._start(
            Model(Architecture.of_layers(inputs, layers, output, dtype), seed, threads, backend),
            standardize,
            classes,
        )
        _composition.take_values(net._model, layers)
        return net

    @classmethod
    def from_weights(
        cls, weights: Sequence[Any], biases: Sequence[Any], *, output: str | None = None, **options: Any
    ) -> Self:
        """A network with copies of these `(outputs, inputs)` matrices and their biases.

        `output` defaults to "softmax", or to "identity" for one output. `options` are the constructor's.
        """
        if not isinstance(weights, Sequence | np.ndarray) or len(weights) == 0:
            raise TypeError(
                mismatch("weights", "a list with one (outputs, inputs) matrix for each layer", weights)
            )
        matrices = [real_array(f"weights[{layer}]", matrix) for layer, matrix in enumerate(weights)]
        for layer, matrix in enumerate(matrices):
            if matrix.ndim != 2 or (layer and matrix.shape[1] != matrices[layer - 1].shape[0]):
                inputs = matrices[layer - 1].shape[0] if layer else "inputs"
                raise ValueError(f"weights[{layer}] must have shape (outputs, {inputs}), got {matrix.shape}")
        sizes = [matrices[0].shape[1], *(matrix.shape[0] for matrix in matrices)]
        net = cls(sizes, output=output or ("softmax" if sizes[-1] > 1 else "identity"), **options)
        net.weights, net.biases = matrices, biases
        net._model.set_origin(False, False, False)
        return net

    def __repr__(self) -> str:
        shape = self._model.architecture
        ending = f"output={self.output!r})" + f".quantize({self.precision!r})" * bool(self._model.precision)
        if all(op.kind == "dense" and op.skip < 0 for op in shape.ops):
            return f"MLP({list(self.sizes)}, {ending}"
        return f"MLP.from_layers({shape.inputs}, {list(shape.layers)}, {ending}"

    # What the network is

    @property
    def sizes(self) -> tuple[int, ...]:
        return self._model.architecture.sizes

    @property
    def n_outputs(self) -> int:
        return self._model.architecture.outputs

    @property
    def layers(self) -> tuple[Layer, ...]:
        """Each `Dense` and `LayerNorm` in it holds its live arrays."""
        return _composition.live_layers(self._model)

    def __getitem__(self, part: slice) -> Self:
        """An independent copy of those layers, with the scaling and the output of the ends it reaches."""
        return self._holding(_composition.sliced(self._model, part))

    __iter__ = None  # slices alone do not make a sequence

    def copy_from(self, other: MLP, share: float = 1.0) -> Self:
        """Move the parameters that share of the way to the other's, and take its scalings and classes."""
        if not isinstance(other, MLP):
            raise TypeError(mismatch("other", "an MLP", other))
        _composition.blend(self._model, other._model, share)
        return self

    @property
    def output(self) -> str:
        return self._model.architecture.output

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._model.architecture.dtype

    @property
    def precision(self) -> str:
        """What `quantize` was asked for, or else the dtype's name."""
        return self._model.precision or self.dtype.name

    @property
    def n_parameters(self) -> int:
        return self._model.architecture.n_parameters

    @property
    def weights(self) -> Parameters:
        """An `(outputs, inputs)` matrix for each dense layer. It is live: edits take effect at once."""
        return Parameters("weights", self._model.weights, self._model.engine)

    @weights.setter
    def weights(self, arrays: Sequence[Any]) -> None:
        self.weights.assign(arrays)

    @property
    def biases(self) -> Parameters:
        """`biases[l]` has shape `(sizes[l + 1],)`, and is live too."""
        return Parameters("biases", self._model.biases, self._model.engine)

    @biases.setter
    def biases(self, arrays: Sequence[Any]) -> None:
        self.biases.assign(arrays)

    @property
    def classes(self) -> Array | None:
        """The labels in the order of `predict_proba`'s columns; None until a classifier knows them."""
        classes = self._model.schema.classes
        return None if classes is None else classes.copy()

    @property
    def columns(self) -> Columns | None:
        """The column names of the first DataFrame that the network was fitted on."""
        return self._model.schema.columns

    @property
    def example_shape(self) -> tuple[int, ...] | None:
        """The shape of one example in the first fit, if it was an image."""
        return self._model.schema.example_shape

    @property
    def input_scaling(self) -> Scaling | None:
        """The first layer sees `(X - offset) * scale`."""
        return self._model.schema.input_scaling

    @property
    def target_scaling(self) -> Scaling | None:
        """The last layer is trained to give `(y - offset) * scale`."""
        return self._model.schema.target_scaling

    @property
    def history(self) -> dict[str, list[float]]:
        """One entry an epoch under "loss" and, with validation, "val_loss" and "val_score"."""
        return {key: list(curve) for key, curve in self._model.history.items()}

    @property
    def best_epoch(self) -> int | None:
        """The epoch of `history`, counted from 1, that the last fit's `patience` went back to."""
        return self._model.best_epoch

    def summary(self) -> Summary:
        """A table of each layer's product, parameter counts and shares."""
        model = self._model
        narrow = tuple(layer for layer, weights in enumerate(model.narrow_weights) if weights)
        return Summary(model.architecture, self.input_scaling, self.target_scaling, model.precision, narrow)

    # Training

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        epochs: int | None = None,
        batch_size: int = 64,
        optimizer: Optimizer | None = None,
        schedule: Schedule | None = None,
        loss: Loss | None = None,
        shuffle: bool = True,
        sample_weight: Any = None,
        class_weight: ClassWeight = None,
        label_smoothing: float = 0.0,
        validation: float | Sequence[Any] | None = None,
        patience: int | None = None,
        callback: Callable[[Self], object] | None = None,
        progress: bool | str = "auto",
        precision: str | None = None,
    ) -> Self:
        """Train on from where the network stands, and return it.

        - epochs: by default 10, or as many as make 2,000 steps if that is more.
        - optimizer: `SGD(...)` or `Adam(...)`. By default the last one given. Until an optimizer or a
          schedule is given, Adam at a rate that suits the network, annealed over the call.
        - schedule: `Cosine(warmup)`, `Step(every, factor)`, or a function from this call's progress in [0, 1]
          to a multiplier of the rate.
        - loss: by default the output's own. Regression also takes "absolute", `Huber(delta)`, `Quantile(q)`.
          Or a function from a batch's logits and targets to each row's loss and its derivative by the logits.
        - sample_weight, class_weight: only their ratios matter. `class_weight` is "balanced", a dict by label
          or a list in the order of `classes`.
        - validation: `(X, y)`, `(X, y, sample_weight)`, or the share of rows to hold out.
        - patience: stop after this many epochs without a lower validation loss, and go back to the best.
        - callback: called with the network after each epoch; returning True stops the fit.
        - progress: whether to show a bar. "auto" does on terminals and in notebooks.
        - precision: "bfloat16" lets large products take that type, on CPUs where it is faster.
        """
        if not (callback is None or callable(callback)):
            raise TypeError(mismatch("callback", "a function that takes the network", callback))
        after_epoch = None if callback is None else functools.partial(callback, self)
        settings = epochs, schedule, patience, after_epoch, progress
        config = FitConfig(batch_size, optimizer, loss, label_smoothing, shuffle, precision, *settings)
        fit(self._model, config, X, y, sample_weight, class_weight, validation)
        return self

    def partial_fit(
        self,
        X: Any,
        y: Any,
        *,
        batch_size: int = 64,
        optimizer: Optimizer | None = None,
        loss: Loss | None = None,
        shuffle: bool = True,
        sample_weight: Any = None,
        class_weight: ClassWeight = None,
        label_smoothing: float = 0.0,
        validation: float | Sequence[Any] | None = None,
        precision: str | None = None,
    ) -> Self:
        """One pass over a chunk of a stream. Its weights count against those of the chunks before."""
        settings = batch_size, optimizer, loss, label_smoothing, shuffle, precision
        stream = self._model.stream
        is_plain = sample_weight is None and class_weight is None and validation is None
        if not (is_plain and stream and stream.try_epoch(settings, X, y)):
            config = FitConfig(*settings, stream_settings=settings)
            fit(self._model, config, X, y, sample_weight, class_weight, validation)
        return self

    def gradients(
        self,
        X: Any,
        y: Any,
        *,
        loss: Loss | None = None,
        sample_weight: Any = None,
        class_weight: ClassWeight = None,
        label_smoothing: float = 0.0,
    ) -> Gradients:
        """The gradient of the mean loss over all of X, without dropout. The network does not change."""
        model = self._model
        with model.reading():
            objective = Objective.checked(model, loss, label_smoothing)
            data = prepare_data(
                model.architecture, model.schema, X, y, sample_weight, class_weight, loss=loss
            )[0]
            batch = FullBatch(model, data.normalized(), objective)
            value = batch.compute()
        gradients = Gradients.in_buffer(model, batch.gradient)
        gradients.loss = value
        return gradients

    def forward(self, X: Any) -> Tape:
        """A tape whose `outputs` are `logits(X)` with dropout on, and whose `backward` gives gradients."""
        return Tape(self._model, X)

    def apply(self, gradients: Gradients, optimizer: Optimizer | None = None) -> Self:
        """One step down those gradients, by that optimizer, or the last one given, or else `Adam()`."""
        apply(self._model, gradients, optimizer)
        return self

    # Prediction. One example alone gives one result, without the first axis.

    def predict(self, X: Any) -> Any:
        """Labels (n,); zeros and ones (n, outputs) for multilabel; values (n, outputs), or (n,) for one."""
        model = self._model
        shape = model.architecture
        if shape.output == "softmax":
            indices = model.predict(X, LABELS)
        elif shape.output == "sigmoid":
            indices = (model.predict(X, LOGITS) > 0).astype(np.int64)
            if shape.outputs == 1:
                indices = indices[..., 0]
        else:
            values = model.predict(X, OUTPUTS)
            if shape.outputs > 1:
                return values
            return values.ravel() if values.ndim == 2 else values[0]
        return (indices if indices.ndim else indices[()]) if model.labels is None else model.labels[indices]

    def predict_proba(self, X: Any) -> Array:
        """Probabilities (n, classes), or (n, outputs) for multilabel."""
        model = self._model
        if model.architecture.output == "softmax":
            return model.predict(X, OUTPUTS)
        self._require_sigmoid("predict_proba")
        yes = model.predict(X, OUTPUTS)
        return np.concatenate([1 - yes, yes], axis=-1) if self.n_outputs == 1 else yes

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithms of `predict_proba`, finite however extreme the logits."""
        model = self._model
        if model.architecture.output == "softmax":
            return model.predict(X, LOG_OUTPUTS)
        self._require_sigmoid("predict_log_proba")
        if self.n_outputs > 1:
            return model.predict(X, LOG_OUTPUTS)
        z = self.logits(X)  # each class from the logit, since 1 - p would lose a small probability
        return np.asarray(np.minimum(np.concatenate([-z, z], axis=-1), 0) - np.log1p(np.exp(-abs(z))))

    def _require_sigmoid(self, method: str) -> None:
        if self.output != "sigmoid":
            raise ValueError(
                f'{method} needs output="softmax" or "sigmoid", but it is "{self.output}"; use predict'
            )

    def logits(self, X: Any) -> Array:
        """The last layer's Z, (n, outputs), before the output function and any target scaling is undone."""
        return self._model.predict(X, LOGITS)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy (for multilabel, of whole rows), or R² averaged over the targets."""
        model = self._model
        with model.reading():
            data = prepare_data(model.architecture, model.schema, X, y, sample_weight)[0]
            return evaluate(model, data.normalized())[1]

    def activations(self, X: Any) -> list[Array]:
        """The values (n, width) that each dense layer after the first reads, without dropout."""
        x = self._model.read(X)
        hidden = self._model.dense_inputs(x, 1)
        return [values[0] for values in hidden] if x.single else hidden

    def jacobian(self, X: Any) -> Array:
        """The derivatives (n, outputs, inputs) of the outputs by the inputs, both in the user's units.

        A classifier's outputs are its probabilities.
        """
        return self._model.predict(X, JACOBIAN)

    def explain(self, x: Any, layer: int = 0, unit: int = 0) -> Explanation:
        """Split one neuron's score on one example into what each of its inputs adds, and the bias."""
        return explain(self._model, x, layer, unit)

    def quantize(self, precision: str, X: Any = None) -> Self:
        """A frozen copy whose larger dense layers are in "bfloat16" or "int8".

        With examples `X` it checks itself, and keeps in float32 any layer that would be slower or too coarse.
        """
        return self._holding(quantized(self._model, precision, X))

    def as_ctypes(self) -> Any:
        """A C function `int f(const double *x, int64_t rows, double *out)`, valid while the result lives.

        It writes a classifier's probabilities, or else `predict`, and returns 0. docs/layers.md has the rest.
        """
        doubles = ctypes.POINTER(ctypes.c_double)
        function: Any = ctypes.CFUNCTYPE(ctypes.c_int, doubles, ctypes.c_int64, doubles)(
            self._model.engine.entry_point()
        )
        function.engine = self._model.engine
        return function

    # Files and other libraries. Their modules load on first use.

    @classmethod
    def _holding(cls, model: Model) -> Self:
        net = cls.__new__(cls)
        net._model = model
        return net

    def save(self, path: FilePath) -> None:
        """Write the network and its training state to one safetensors file, atomically."""
        from . import _io

        _io.write_model_file(path, "mlp", *_io.to_state(self._model))

    @classmethod
    def load(cls, path: FilePath, *, threads: int | None = None, backend: str = "auto") -> Self:
        """Read a file that `save` wrote. No code in it can run."""
        from . import _io

        return cls._holding(_io.load_model_file(path, "mlp", _io.from_state, threads, backend))

    def __getstate__(self) -> dict[str, Any]:
        """Unlike a file, a pickle or a copy keeps the threads and the backend that were asked for."""
        from . import _io

        model = self._model
        state = _io.FORMAT_VERSION, *_io.to_state(model), model.asked_threads, model.backend
        return {**vars(self), "_model": state}

    def __setstate__(self, state: dict[str, Any]) -> None:
        from . import _io

        _io.require_known_version("the pickled network", state["_model"][0])
        vars(self).update(state, _model=_io.from_state(*state["_model"]))

    @classmethod
    def from_torch(
        cls, module: Any, *, inputs: Any = None, keep: Any = None, output: str | None = None, **options: Any
    ) -> Self:
        """A copy of a `torch.nn.Module`, as its `forward` computes in `eval()` mode.

        `inputs` is an example's width or shape, if no `Linear` tells it. Several results are joined in order;
        `keep` chooses one or a list of them, by position or by a dict's key.
        Raw logits import as output="identity", so `predict` returns them; output="softmax" adds one on top.
        `options` are the constructor's classes, dtype, seed, threads and backend.
        """
        from ._io import from_torch

        return cls._holding(from_torch.read(module, inputs, keep).build(output, **options))

    @classmethod
    def from_sklearn(cls, model: Any, *, output: str | None = None, **options: Any) -> Self:
        """A copy of a fitted MLP, alone or behind scalers in a Pipeline. See `from_torch` for the options."""
        from ._io import from_sklearn

        return cls._holding(from_sklearn.read(model).build(output, **options))

    @classmethod
    def from_onnx(cls, path: Any, *, keep: Any = None, output: str | None = None, **options: Any) -> Self:
        """The MLP in an ONNX file or `onnx.ModelProto`. See `from_torch` for the options.

        Several outputs are joined in order; `keep` chooses one or a list of them, by name.
        """
        from ._io import onnx

        return cls._holding(onnx.read(path, keep).build(output, **options))

    def to_onnx(self, path: FilePath, *, input_dtype: Any = None) -> None:
        """Write a graph from "X" to "output": a classifier's `predict_proba`, or else `predict`.

        `input_dtype` defaults to the network's, or to float64 if the input scaling has a far offset.
        """
        from ._io import onnx

        onnx.write(self._model, path, input_dtype)

    def to_c(self, path: FilePath, *, name: str = "mlp", input_dtype: Any = None) -> None:
        """Write one C99 file whose function `<name>_predict` computes what `to_onnx`'s graph does."""
        from ._io import to_c

        to_c.write(self._model, path, name, input_dtype)
