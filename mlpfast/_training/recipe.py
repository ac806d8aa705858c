"""The optimizer and rates where the user has chosen none. `python -m benchmarks.defaults` measures them."""

from dataclasses import replace

import numpy as np

from .._checks import Array
from .._model import Model
from .._ops import magnifications
from .._settings import Adam, Cosine

BETAS = (0.9, 0.95)
RATE, MOST_RATE = 0.2, 0.03  # the first is over the root of the units
FINE_TUNING_RATE = 1e-3
USUAL_STEPS = 2000  # longer training gets lower rates
WARMUP, LEAST_WARMUP_STEPS, MOST_WARMUP_STEPS = 0.05, 20, 200
STREAM_STEPS, STREAM_FLOOR = 200, 0.05
PLATEAU_FACTOR = 0.3  # by which the rate falls in `patience` epochs without a new best
# Weight decay times the rate times all the steps. The first is over the root of the rows.
CLASSIFIER_DECAY, REGRESSION_DECAY, MOST_WEIGHT_DECAY = 450.0, 20.0, 1.0
UNDECAYED_SHARE = 0.25  # of a regression's steps; so early, a high loss is no sign of noise


def default_optimizer(model: Model) -> Adam:
    """Larger networks need lower rates, and weights that the user brought are only fine-tuned."""
    rate = RATE / max(sum(op.inputs for op in model.architecture.dense_ops), 1) ** 0.5
    rate /= max(magnifications(model.architecture.ops), default=1)
    return Adam(min(rate, MOST_RATE if model.drew_weights else FINE_TUNING_RATE), BETAS)


class Recipe:
    """For one call that takes `steps` steps; a stream's call has no end to anneal towards."""

    def __init__(
        self, model: Model, rows: int, steps: int, patience: int | None, streams: bool, own_loss: bool
    ) -> None:
        self._model, self._steps, self._patience, self._streams = model, steps, patience, streams
        self._decays = model.drew_weights and not (streams or own_loss)
        self._rows, self._before = rows, model.train_state.steps
        total = self._before + steps
        # A later call must not undo more than it has the steps to learn again.
        self._rate = model.train_state.optimizer.lr * (1 if streams else (steps / total) ** 0.5)
        if not (patience or streams):
            self._rate *= min(1, USUAL_STEPS / total) ** (1 / 3)
        self._set_weight_decay()

    def rates(self, first: int, count: int) -> Array:
        steps = np.arange(first + 0.5, first + count)
        ever = steps + self._before
        if self._streams:
            shape = np.maximum(STREAM_STEPS / (STREAM_STEPS + ever), STREAM_FLOOR)
        else:
            shape = Cosine(min(WARMUP, MOST_WARMUP_STEPS / self._steps))(steps / self._steps)
        if self._before + first < LEAST_WARMUP_STEPS:
            shape = shape * np.minimum(ever / LEAST_WARMUP_STEPS, 1)
        return np.asarray(self._rate * shape)

    def after_epoch(self, improved: bool) -> None:
        """Patience may stop the fit long before the cosine ends, so each epoch of waiting anneals too."""
        if self._patience and not improved:
            self._rate *= PLATEAU_FACTOR ** (1 / self._patience)
        self._set_weight_decay()

    def _set_weight_decay(self) -> None:
        """A classifier gets more the fewer its rows. A regression gets more the more of its loss remains, so
        noisy data gets much and exact data none. Counts keep their size in the biases, so they get none."""
        model, strength = self._model, 0.0
        state, losses, output = model.train_state, model.history["loss"], model.architecture.output
        total = self._before + self._steps
        if self._decays and output in ("softmax", "sigmoid"):
            strength = CLASSIFIER_DECAY / self._rows**0.5
        elif self._decays and output == "identity" and len(losses) > 1 and losses[0] > 0:
            remaining = min(max(losses[-1] / losses[0], 0), 1)
            strength = REGRESSION_DECAY * remaining if state.steps >= UNDECAYED_SHARE * total else 0
        decay = min(MOST_WEIGHT_DECAY, strength / (state.optimizer.lr * total))
        if decay != state.optimizer.weight_decay:
            state.optimizer = replace(state.optimizer, weight_decay=decay)
