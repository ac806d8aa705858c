"""scikit-learn's definitions of the losses and of the validation split."""

from dataclasses import replace

import numpy as np
from sklearn.model_selection import train_test_split

from .._data import Dataset
from .._model import Model
from .._training import Objective


def objective_for(model: Model) -> Objective:
    shape = model.architecture
    # It reports the mean of the halved squared errors, but descends their sum.
    scales: tuple[float, float] = (0.5 / shape.sizes[-1], 0.5) if shape.output == "identity" else (1, 1)
    # It clips probabilities at the machine's epsilon, in the loss but not in its gradient.
    cap = -np.log(float(np.finfo(shape.dtype).eps))
    return Objective(Objective.checked(model).loss, 0.0, *scales, cap, divide_by_batch_weight=True)


def split(data: Dataset, fraction: float, random: np.random.RandomState) -> tuple[Dataset, Dataset]:
    """The training and validation rows that scikit-learn picks: it stratifies two classes only."""
    classes = data.targets.classes
    strata = data.targets.values.astype(bool)[:, None] if classes is not None and len(classes) < 3 else None
    rows, held = train_test_split(data.all_rows(), test_size=fraction, random_state=random, stratify=strata)
    return replace(data, rows=rows), replace(data, rows=held)


def require_weight(data: Dataset, name: str) -> None:
    if data.weights is not None and not (total := data.pick(data.weights).sum()) > 0:
        raise ValueError(f"The weights of the {name} rows must have a sum above zero, got {total:g}.")
