"""scikit-learn on float32, with no penalty, no momentum and no scan for NaN.

An epoch is one `partial_fit`, which unlike `fit` can be told of classes that the rows do not show.
"""

from collections.abc import Callable

import numpy as np
import sklearn
from sklearn.neural_network import MLPClassifier, MLPRegressor

from benchmarks.peers import Model, Task

sklearn.set_config(assume_finite=True, skip_parameter_validation=True)


def trainer(task: Task, threads: int) -> Callable[[], Model]:
    work = task.workload
    kind = MLPClassifier if work.output == "softmax" else MLPRegressor
    classes = {"classes": np.arange(work.sizes[-1])} if work.output == "softmax" else {}

    def start() -> Model:
        model = kind(
            hidden_layer_sizes=work.sizes[1:-1],
            solver=work.optimizer,
            learning_rate_init=work.lr,
            batch_size=work.batch,
            alpha=0.0,
            momentum=0.0,
            nesterovs_momentum=False,
            random_state=0,
        )
        first_layers = iter([(W.T.copy(), b.copy()) for W, b in task.layers])
        model._init_coef = lambda *_: next(first_layers)  # there is no public way to give first weights

        def fit(epochs: int, shuffle: bool) -> None:
            model.shuffle = shuffle
            for _ in range(epochs):
                model.partial_fit(task.X, task.y, **classes)

        return Model(fit, lambda: [(W.T, b) for W, b in zip(model.coefs_, model.intercepts_, strict=True)])

    return start
