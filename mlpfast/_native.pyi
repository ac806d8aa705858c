from collections.abc import Sequence
from typing import Any

import numpy as np

from ._checks import Array
from ._scaling import Scaling

MODULE_PATH: str
ISAS: dict[str, int]
BACKENDS: dict[str, int]
OUTPUT_KINDS: dict[str, int]
ACTIVATIONS: dict[str, int]
LOSSES: dict[str, int]
LOGITS: int
OUTPUTS: int
LOG_OUTPUTS: int
LABELS: int
JACOBIAN: int

class NotFinite(ArithmeticError): ...

def isa_supported(isa: str) -> bool: ...
def set_cores(cores: int) -> None: ...
def load_blas(path: bytes) -> tuple[str, str]:
    """The library's version and the kernel that it chose."""

def run_multiply_adds(isa: str, rounds: int) -> float: ...
def shuffle(items: Array, seed: int, draw: int) -> None: ...

class Table:
    @staticmethod
    def dense(values: Array, columns: int, column_offsets: Array | None = None) -> Table: ...
    @staticmethod
    def compressed(values: Array, indices: Array, starts: Array, columns: int) -> Table: ...
    def statistics(self, isa: str, rows: Array | None = None) -> Array:
        """Each column's minimum, maximum, mean, variance and count of non-zeros."""

class Objective:
    def __init__(
        self,
        loss: str,
        targets: Table | Array,
        parameters: Array | None = None,
        smoothing: float = 0,
        cap: float = ...,
    ) -> None: ...

class Network:
    parameters: Array
    scalings: tuple[Scaling | None, Scaling | None]
    uses_blas: bool
    def __init__(
        self,
        layers: Sequence[tuple[int, int, str, float, float]],
        output: str,
        dtype: np.dtype[Any],
        isa: str,
        backend: str,
        threads: int,
    ) -> None: ...
    def zeros(self) -> Array:
        """A buffer laid out like the parameters."""

    def views(self, buffer: Array) -> tuple[list[Array], list[Array]]:
        """The (outputs, inputs) weights and the biases inside such a buffer."""

    def stays_compressed(self, x: Table) -> bool: ...
    def set_scalings(self, inputs: Scaling | None, targets: Scaling | None) -> None: ...
    def begin_reading(self) -> int: ...
    def end_reading(self, token: int) -> int:
        """Raises if a fit began since `begin_reading` gave the token."""

    def try_plain_array(self, X: object, answer: int) -> Array | None:
        """The answer for a good ndarray of the commonest kinds, with no Python on the way; else None."""

    def predict(
        self,
        x: Table,
        answer: int,
        rows: Array | None = None,
        hidden: list[Array] | None = None,
        objective: Objective | None = None,
        losses: Array | None = None,
    ) -> Array: ...

class Writing:
    def __init__(self, network: Network) -> None: ...
    def __enter__(self) -> None: ...
    def __exit__(self, *error: object) -> None: ...

class Rule:
    steps: int
    def __init__(
        self,
        network: Network,
        kind: str,
        first: Array | None = None,
        second: Array | None = None,
        steps: int = 0,
        beta1: float = 0,
        beta2: float = 0,
        nesterov: bool = False,
        epsilon: float = 0,
        epsilon_before_correction: bool = False,
        coupled_decay: float = 0,
        decoupled_decay: float = 0,
        penalty: float = 0,
    ) -> None: ...

class Trainer:
    tasks: int
    slices: list[tuple[int, int]]  # how many ways each layer's inputs and outputs are split
    def __init__(self, network: Network, x: Table, batch: int, moments: int = 2) -> None: ...
    def copy(self, to: Array, source: Array) -> None:
        """For buffers from `Network.zeros`; each thread takes the part that is in its cache."""

    def is_finite(self, buffer: Array) -> bool: ...
    def take_loss(self) -> float:
        """The sum of each batch's loss times its rows since this was last asked."""

    def run(
        self,
        rule: Rule,
        x: Table,
        objective: Objective,
        order: Array,
        rates: Array,
        row_weights: Array | None,
        divide_by_batch_weight: bool,
        loss_scale: float,
        gradient_scale: float,
        dropout: bool,
        seed: int,
        first_step: int,
    ) -> bool:
        """Adds to `rule.steps`. False if it stopped at a batch whose loss is not finite."""
