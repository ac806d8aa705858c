"""Validated data as the engine's lessons, under scikit-learn's definitions of the losses."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.model_selection import train_test_split

from .._checks import Array
from .._lesson import LOSSES, Lesson, make_lesson
from .._model import Model
from .._targets import Targets


@dataclass
class Data:
    X: Any
    targets: Targets
    weights: Array | None

    def lesson(self, model: Model) -> Lesson:
        output, outputs = model.architecture.output, model.architecture.sizes[-1]
        # scikit-learn clips probabilities at the machine's epsilon, in the loss but not in its gradient.
        cap = -np.log(float(np.finfo(model.architecture.dtype).eps))
        lesson = make_lesson(
            model, model.read(self.X), self.targets, LOSSES[output][0], self.weights, cap=cap
        )
        lesson.divide_by_batch_weight = True
        # It reports the mean of the halved squared errors, but descends their sum.
        lesson.loss_scale, lesson.gradient_scale = (0.5 / outputs, 0.5) if output == "identity" else (1, 1)
        return lesson


def split(lesson: Lesson, fraction: float, random: np.random.RandomState) -> tuple[Lesson, Lesson]:
    """The training and validation rows that scikit-learn picks: it stratifies two classes only."""
    classes = lesson.targets.classes
    strata = lesson.targets.values.astype(bool)[:, None] if classes is not None and len(classes) < 3 else None
    rows, held = train_test_split(lesson.all_rows(), test_size=fraction, random_state=random, stratify=strata)
    return replace(lesson, rows=rows), replace(lesson, rows=held)


def require_weight(lesson: Lesson, name: str) -> None:
    if lesson.weights is not None and not (total := lesson.pick(lesson.weights).sum()) > 0:
        raise ValueError(f"The weights of the {name} rows must have a sum above zero, got {total:g}.")
