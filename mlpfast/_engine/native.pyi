from collections.abc import Sequence
from typing import Any

import numpy as np

from .._checks import Array

MODULE_PATH: str
ISAS: dict[str, int]
PRECISIONS: dict[str, int]
BACKENDS: dict[str, int]
OUTPUT_FUNCTIONS: dict[str, int]
ACTIVATIONS: dict[str, int]
LOSSES: dict[str, int]
LOGITS: int
OUTPUTS: int
LOG_OUTPUTS: int
LABELS: int
JACOBIAN: int

class NotFinite(ArithmeticError): ...

def isa_supported(isa: str) -> bool: ...
def has_dot_products(isa: str, precision: str) -> bool: ...
def set_cores(cores: int) -> None: ...
def open_blas(path: bytes) -> tuple[str, str]:
    """The library's version and the kernel that it chose."""

def run_multiply_adds(isa: str, iterations: int) -> float: ...
def shuffle(items: Array, seed: int, draw: int) -> None: ...
def is_plainly_finite(values: Array, largest: float) -> bool: ...
def is_plain_batch(given: object, columns: int) -> bool:
    """Whether it is an ndarray (rows, columns) of the commonest kinds."""

class InputMatrix:
    @staticmethod
    def dense(values: Array, columns: int, column_offsets: Array | None = None) -> InputMatrix: ...
    @staticmethod
    def csr(values: Array, indices: Array, starts: Array, columns: int) -> InputMatrix: ...

class Dataset:
    def __init__(
        self, x: InputMatrix, targets: Any, weights: Array | None, loss: str, parameters: Any, objective: Any
    ) -> None: ...

class Network:
    parameters: Array
    scalings: dict[int, Any]
    uses_blas: bool
    def __init__(
        self,
        ops: Sequence[Any],
        output: str,
        dtype: np.dtype[Any],
        isa: str,
        dot_products: bool,
        backend: str,
        threads: int,
    ) -> None: ...
    def zeros(self) -> Array:
        """A buffer laid out like the parameters."""

    def views(self, buffer: Array, kind: str = "dense") -> tuple[list[Array], list[Array]]:
        """The (outputs, inputs) weights and the biases in such a buffer, or the norms' gains and biases."""

    def stored_layer(self, layer: int) -> tuple[Array, Array]:
        """A dense layer's weights as they lie in `parameters`, padding and all, and its biases."""

    def freeze(self, narrow: list[Any]) -> None:
        """Refuse all changes from now on. `narrow` has each dense op's `NarrowWeights`, or None."""

    def entry_point(self) -> int:
        """The address of a C function that predicts for as long as this network lives."""

    def multiplies_csr(self, x: InputMatrix, lazy: bool = False) -> bool: ...
    def column_statistics(self, x: InputMatrix, rows: Array | None) -> Array:
        """Each column's minimum, maximum, mean, variance and count of non-zeros."""

    def row_peaks(self, x: InputMatrix, scaling: Any) -> Array: ...
    def row_major(self, x: InputMatrix, wide: bool) -> Array: ...
    def set_scalings(self, inputs: Any, targets: Any) -> None: ...
    def begin_reading(self) -> int: ...
    def end_reading(self, token: int) -> int:
        """Raises if a fit began since `begin_reading` gave the token."""

    def try_plain_array(self, X: object, kind: int) -> Array | None:
        """The result for a good ndarray of the commonest kinds, with no Python on the way; else None."""

    def predict(
        self,
        x: InputMatrix,
        kind: int,
        rows: Array | None = None,
        hidden: list[Array | None] | None = None,
        dataset: Dataset | None = None,
        losses: Array | None = None,
        dropout: tuple[int, int] | None = None,
    ) -> Array:
        """`hidden` has an entry for each tensor but the last. `dropout` is a seed and a step."""

class Writing:
    def __init__(self, network: Network, reentrant: bool = False) -> None: ...
    def __enter__(self) -> None: ...
    def __exit__(self, *error: object) -> None: ...

class Optimizer:
    steps: int
    def __init__(
        self, network: Network, kind: str, moments: tuple[Array, ...] = (), steps: int = 0, **settings: Any
    ) -> None:
        """`settings` are the fields of `mlp_optimizer` in mlp.h."""

    @staticmethod
    def sink(network: Network, gradient: Array) -> Optimizer:
        """It stores the gradient and takes no step."""

    def apply(self, gradient: Array, rate: float) -> bool:
        """False, with no change, if the step could overflow."""

class Workspace:
    def __init__(
        self,
        network: Network,
        x: InputMatrix,
        batch: int,
        moments: int = 2,
        lazy: bool = False,
        bfloat16: bool = False,
        input_gradient: bool = False,
        lone_steps: bool = False,
    ) -> None: ...
    def copy(self, to: Array, source: Array) -> None:
        """For buffers from `Network.zeros`; each worker takes the part that is in its cache."""

    def is_finite(self, buffer: Array) -> bool: ...
    def take_loss(self) -> float:
        """The sum of each batch's loss times its rows since this was last asked."""

    def plan(self) -> tuple[int, list[tuple[int, int]]]:
        """The number of workers, and how many ways they split each op's inputs and outputs."""

    def begin_step(self, x: InputMatrix, dropout: tuple[int, int]) -> Array | None:
        """The logits, if this workspace can keep their forward pass for `train`."""

    def train(
        self,
        optimizer: Optimizer,
        data: Dataset,
        order: Array,
        rates: Array,
        dropout: tuple[int, int] | None = None,
        input_gradient: Array | None = None,
        follows_forward: bool = False,
    ) -> bool:
        """Adds to `optimizer.steps`. False if it stopped at a batch whose loss is not finite."""

class Stream:
    def __init__(
        self,
        model: Any,
        settings: tuple[object, ...],
        workspace: Workspace,
        optimizer: Optimizer,
        data: Dataset,
        rates: Array,
        batch: int,
        most_rows: int,
        shuffles: bool,
        limits: tuple[float, float],
    ) -> None:
        """`limits` are on the scaled inputs and targets; 0 for none."""

    def try_epoch(self, settings: tuple[object, ...], X: object, y: object) -> bool:
        """Trains on the chunk and records that in the model's state and history, or changes nothing."""

class TableEncoding:
    """`values` are (rows, columns) of float64: numbers, seconds and categories' codes. `words` is None, or
    has a row of int32 for each known word: its row, its category and its place, in the order of the rows."""

    def __init__(
        self,
        first_bin: int,
        first_pair: int,
        features: Array,
        level_features: Array,
        flagged: Array,
        bins: Array,
        categories: Array,
        paired_columns: Array,
        pair_keys: Array,
    ) -> None: ...
    def features(self, values: Array) -> Array:
        """Before scaling, with NaN where missing."""

    def encode(
        self, values: Array, words: Array | None, differences: bool = False
    ) -> tuple[Array, Array, Array]:
        """The dense inputs, the sparse ones that are 1, and where each row starts among those."""

class TableBlend:
    def __init__(
        self,
        encoding: TableEncoding,
        networks: Sequence[Network],
        widths: Sequence[tuple[int, int]],
        shares: Array,
    ) -> None: ...
    def __call__(self, values: Array, words: Array | None, threads: int) -> Array:
        """The networks' outputs, weighed by their shares."""
