"""Steps that the user steers: a forward pass, its backward pass, and an update."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _engine
from .._checks import Array, flag, require_finite
from .._model import Model
from .._settings import Adam, Optimizer, check_optimizer
from .failures import DivergenceError
from .gradients import Gradients, buffer_of
from .objective import Objective, checked_rows
from .rescaling import deferred

_ONE_RATE = np.zeros(1)


@dataclass
class _Backward:
    """What a backward pass needs besides its data. A loop's passes share it."""

    workspace: _engine.Workspace
    rows: Array
    objective: Objective


class Tape:
    """One forward pass. It keeps its inputs and dropout key, from which `backward` can compute it again."""

    def __init__(self, model: Model, X: Any) -> None:
        self._model, self._token = model, model.engine.begin_reading()
        # Loops reuse their buffers.
        self._x = model.read(X.copy()) if type(X) is np.ndarray else model.read(X).copy()
        step, earlier = model.train_state.steps, model.tapes
        model.tapes = step, earlier[1] + 1 if earlier[0] == step else 1
        self._dropout = (model.seed + model.tapes[1]) % 2**64, step
        # In a loop, the last backward pass has left a workspace that can keep the tensors.
        plan = self._plan(False)
        job = model.spare_backward.pop(plan, None)  # so that two tapes never share it
        outputs = job.workspace.begin_step(self._x.matrix, self._dropout) if job else None
        self._kept = {plan: job} if outputs is not None else {}
        if outputs is None:
            model.spare_backward |= {plan: job} if job else {}
            outputs = model.run(self._x, _engine.LOGITS, dropout=self._dropout)
        model.engine.end_reading(self._token)
        self.outputs: Array = outputs[0] if self._x.single else outputs

    def _plan(self, with_inputs: bool) -> object:
        return self._x.values.shape[0], with_inputs, self._model.engine.multiplies_csr(self._x.matrix)

    def backward(self, d_outputs: Any, inputs: bool = False) -> Gradients:
        """The gradient of `sum(outputs * d_outputs)`. With `inputs`, its `.inputs` is the gradient by X."""
        model, x, shape = self._model, self._x, self._model.architecture
        if model.engine.begin_reading() != self._token or model.train_state.steps != self._dropout[1]:
            raise RuntimeError("the network has changed since this tape was made; call forward again")
        count, with_inputs = x.values.shape[0], flag("inputs", inputs)
        given = np.atleast_1d(d_outputs)[None] if x.single else d_outputs
        derivative = checked_rows("d_outputs", given, (count, shape.outputs), shape.dtype, range(count))
        gradient = model.engine.zeros()
        by_inputs = np.empty((count, shape.inputs)) if with_inputs else None
        if count:
            self._run(derivative, gradient, by_inputs)
        model.engine.end_reading(self._token)
        gradients = Gradients.in_buffer(model, gradient)
        if by_inputs is not None:
            gradients.inputs = by_inputs.reshape(x.values.shape[x.single :])
        return gradients

    def _run(self, derivative: Array, gradient: Array, by_inputs: Array | None) -> None:
        """A training step that stores its gradient."""
        model, engine, x = self._model, self._model.engine, self._x
        count, inputs = len(derivative), by_inputs is not None
        kept = self._kept.pop(plan := self._plan(inputs), None)
        job = (
            kept
            or model.spare_backward.pop(plan, None)
            or _Backward(
                _engine.Workspace(engine, x.matrix, count, 0, input_gradient=inputs, lone_steps=True),
                np.arange(count),
                Objective("given_gradient", 0, 1, count),
            )
        )
        bound, sink = job.objective.bind_gradient(x, derivative), _engine.Optimizer.sink(engine, gradient)
        if not job.workspace.train(
            sink, bound, job.rows, _ONE_RATE, self._dropout, by_inputs, kept is not None
        ):
            raise ValueError(f"the backward pass overflows {model.architecture.dtype}")
        model.spare_backward = {plan: job}


def apply(model: Model, gradients: Any, optimizer: Optimizer | None) -> None:
    check_optimizer(optimizer)
    gradient = buffer_of(gradients, model)
    with model.writing():
        before = model.train_state
        schema = model.schema if before.steps else deferred(model, model.schema)
        model.use_optimizer(optimizer := optimizer or (Adam() if before.default_recipe else before.optimizer))
        state = model.train_state
        compiled = model.engine_optimizer()
        if not compiled.apply(gradient, optimizer.lr):
            model.train_state = before
            for name, arrays in model.views(gradient).items():
                for layer, values in enumerate(arrays):
                    require_finite(f"gradients.{name}[{layer}]", values)
            raise DivergenceError(
                f"a step at a learning rate of {optimizer.lr:g} would overflow {model.architecture.dtype}, "
                "so it was not taken. Try a lower rate or a clip_norm"
            )
        if schema is not model.schema:
            model.set_schema(schema)
        state.steps, state.optimizer_steps, state.default_recipe = state.steps + 1, compiled.steps, False
