"""The mathematics of an MLP in float64 NumPy, as a textbook writes it. The engine is tested against this."""

import math
from itertools import pairwise

import numpy as np

import mlpfast

ACTIVATIONS = ["relu", "leaky_relu", "tanh", "sigmoid", "gelu", "silu", "identity"]
# Each output with each of its losses; None is the default.
OBJECTIVES = [
    ("softmax", None),
    ("sigmoid", None),
    ("identity", None),
    ("identity", "absolute"),
    ("identity", mlpfast.Huber(0.7)),
    ("identity", mlpfast.Quantile(0.8)),
    ("exp", None),
]
erfc = np.vectorize(math.erfc, otypes=[float])


def sigmoid(z):
    return np.exp(-np.logaddexp(0, -z))


def log_softmax(z):
    return z - np.logaddexp.reduce(z, axis=1, keepdims=True)


def activate(activation, z):
    """f(z) and f'(z)."""
    if activation in ("relu", "leaky_relu", "identity") or isinstance(activation, mlpfast.LeakyReLU):
        below = {"relu": 0, "leaky_relu": 0.01, "identity": 1}.get(activation)
        derivative = np.where(z > 0, 1.0, activation.slope if below is None else below)
        return z * derivative, derivative
    if activation == "tanh":
        return np.tanh(z), 1 - np.tanh(z) ** 2
    if activation == "gelu":
        cdf = erfc(-z / math.sqrt(2)) / 2
        return z * cdf, cdf + z * np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
    s, ds = sigmoid(z), sigmoid(z) * sigmoid(-z)
    return {"sigmoid": (s, ds), "silu": (z * s, s + z * ds)}[activation]


def row_losses(output, loss, z, t):
    """Each row's loss and its derivative by the logits. All but softmax average over the outputs."""
    if output == "softmax":
        return -(t * log_softmax(z)).sum(axis=1), np.exp(log_softmax(z)) - t
    error = z - t
    if output == "sigmoid":
        value, derivative = np.logaddexp(0, z) - t * z, sigmoid(z) - t
    elif output == "exp":  # half the Poisson deviance
        value, derivative = t * np.log(np.where(t > 0, t, 1)) - t * z - t + np.exp(z), np.exp(z) - t
    elif loss == "absolute":
        value, derivative = abs(error), np.sign(error)
    elif isinstance(loss, mlpfast.Huber):
        delta = loss.delta
        value = np.where(abs(error) <= delta, error**2 / 2, delta * (abs(error) - delta / 2))
        derivative = error.clip(-delta, delta)
    elif isinstance(loss, mlpfast.Quantile):
        value, derivative = np.maximum(-loss.q * error, (1 - loss.q) * error), (error > 0) - loss.q
    else:
        value, derivative = error**2, 2 * error
    return value.mean(axis=1), derivative / z.shape[1]


class Oracle:
    """Starts from a copy of `net`'s parameters."""

    def __init__(self, net, activation="relu"):
        self.weights = [np.array(w, np.float64) for w in net.weights]
        self.biases = [np.array(b, np.float64) for b in net.biases]
        self.output = net.output
        hidden = len(self.weights) - 1
        self.functions = activation if isinstance(activation, list) else [activation] * hidden
        self.first = [0 * p for p in self.parameters]
        self.second = [0 * p for p in self.parameters]
        self.steps = 0

    @property
    def parameters(self):
        return self.weights + self.biases

    def forward(self, X, masks=None):
        """Each layer's input, the hidden derivatives, and the logits. `masks` multiply hidden units."""
        inputs, derivatives = [np.asarray(X, np.float64)], []
        for layer, function in enumerate(self.functions):
            a, derivative = activate(function, inputs[-1] @ self.weights[layer].T + self.biases[layer])
            mask = 1 if masks is None else masks[layer]
            inputs.append(a * mask)
            derivatives.append(derivative * mask)
        return inputs, derivatives, inputs[-1] @ self.weights[-1].T + self.biases[-1]

    def logits(self, X):
        return self.forward(X)[2]

    def activations(self, X):
        return self.forward(X)[0][1:]

    def outputs(self, X):
        z = self.logits(X)
        if self.output == "softmax":
            return np.exp(log_softmax(z))
        return {"sigmoid": sigmoid, "exp": np.exp, "identity": np.asarray}[self.output](z)

    def jacobian(self, X):
        y, derivatives = self.outputs(X), self.forward(X)[1]
        eye, column = np.eye(y.shape[1]), y[:, :, None]
        jacobian = {
            "softmax": column * (eye - y[:, None, :]),
            "sigmoid": eye * column * (1 - column),
            "exp": eye * column,
            "identity": eye + 0 * column,
        }[self.output]
        for weights, derivative in zip(self.weights[:0:-1], derivatives[::-1], strict=True):
            jacobian = jacobian @ weights * derivative[:, None, :]
        return jacobian @ self.weights[0]

    def gradients(self, X, y, loss=None, sample_weight=None, label_smoothing=0.0, masks=None):
        """The mean of the rows' losses times their weights, and its gradient, ordered like `parameters`."""
        inputs, derivatives, z = self.forward(X, masks)
        rows, outputs = z.shape
        one_hot = self.output == "softmax" and np.ndim(y) == 1
        t = np.equal.outer(y, range(outputs)) * 1.0 if one_hot else np.reshape(y, z.shape).astype(np.float64)
        t = t * (1 - label_smoothing) + label_smoothing / (outputs if self.output == "softmax" else 2)
        shares = (np.ones(rows) if sample_weight is None else sample_weight) / rows
        values, dz = row_losses(self.output, loss, z, t)
        deltas = [dz * shares[:, None]]
        for weights, derivative in zip(self.weights[:0:-1], derivatives[::-1], strict=True):
            deltas.insert(0, deltas[0] @ weights * derivative)
        by_weights = [delta.T @ a for delta, a in zip(deltas, inputs, strict=True)]
        return values @ shares, by_weights + [delta.sum(axis=0) for delta in deltas]

    def step(self, gradients, optimizer, multiplier=1.0):
        self.steps += 1
        rate = optimizer.lr * multiplier
        for p, g, m, v in zip(self.parameters, gradients, self.first, self.second, strict=True):
            if isinstance(optimizer, mlpfast.SGD):
                g = g + optimizer.weight_decay * p
                m[...] = optimizer.momentum * m + g
                p -= rate * (g + optimizer.momentum * m if optimizer.nesterov else m)
            else:
                beta1, beta2 = optimizer.betas
                m[...] = beta1 * m + (1 - beta1) * g
                v[...] = beta2 * v + (1 - beta2) * g * g
                mean, square = m / (1 - beta1**self.steps), v / (1 - beta2**self.steps)
                p -= rate * (optimizer.weight_decay * p + mean / (np.sqrt(square) + optimizer.eps))

    def fit(
        self, X, y, epochs, batch_size, optimizer, multiplier=lambda step: 1.0, sample_weight=None, **options
    ):
        """Takes the rows in order. Returns each epoch's mean loss."""
        weights = np.ones(len(X)) if sample_weight is None else sample_weight / sample_weight.mean()
        batches = [slice(*ends) for ends in pairwise([*range(0, len(X), batch_size), len(X)])]
        curve = [0.0] * epochs
        for epoch in range(epochs):
            for index, rows in enumerate(batches):
                value, gradients = self.gradients(X[rows], y[rows], sample_weight=weights[rows], **options)
                self.step(gradients, optimizer, multiplier(epoch * len(batches) + index))
                curve[epoch] += value * len(X[rows]) / len(X)
        return curve
