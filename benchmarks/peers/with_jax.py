"""JAX with optax: the whole epoch is one `lax.scan`, compiled beforehand, with its state donated.

The data is on the device before timing. The row order comes from NumPy, which shuffles faster than XLA.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.peers import Model, Task


def trainer(task: Task, threads: int) -> Callable[[], Model]:
    work = task.workload
    optimizer = optax.sgd(work.lr) if work.optimizer == "sgd" else optax.adam(work.lr)

    def loss_of(layers: Any, A: Any, y: Any) -> Any:
        for W, b in layers[:-1]:
            A = jax.nn.relu(A @ W + b)
        Z = A @ layers[-1][0] + layers[-1][1]
        if work.output == "softmax":
            return optax.softmax_cross_entropy_with_integer_labels(Z, y).mean()
        return jnp.mean((Z - y.reshape(Z.shape)) ** 2)

    def epoch(state: Any, X: Any, y: Any, order: Any) -> Any:
        def step(state: Any, rows: Any) -> Any:
            layers, moments = state
            loss, gradients = jax.value_and_grad(loss_of)(layers, X[rows], y[rows])
            updates, moments = optimizer.update(gradients, moments)
            return (optax.apply_updates(layers, updates), moments), loss

        whole = work.rows - work.rows % work.batch
        state, losses = jax.lax.scan(step, state, order[:whole].reshape(-1, work.batch))
        if whole < work.rows:
            state, _ = step(state, order[whole:])
        return state, losses.mean()

    def first_state() -> Any:
        # Made in NumPy: each eager JAX operation on a new shape would be one more compilation.
        layers = [(W.T.copy(), b.copy()) for W, b in task.layers]
        shapes = jax.eval_shape(optimizer.init, layers)
        moments = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        return jax.block_until_ready(jax.device_put((layers, moments), may_alias=False))

    X, y = jax.device_put((task.X, task.y))
    in_order = np.arange(work.rows, dtype=np.int32)
    jax.clear_caches()
    compiled = jax.jit(epoch, donate_argnums=0).lower(first_state(), X, y, in_order).compile()

    def start() -> Model:
        state, random = first_state(), np.random.default_rng(0)

        def fit(epochs: int, shuffle: bool) -> None:
            nonlocal state
            for _ in range(epochs):
                state, _ = compiled(state, X, y, random.permutation(in_order) if shuffle else in_order)
            jax.block_until_ready(state)

        return Model(fit, lambda: [(np.array(W).T, np.array(b)) for W, b in state[0]])

    return start
