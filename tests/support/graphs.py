"""Seeded random lists of every kind of layer, and what PyTorch computes for them."""

import numpy as np

from mlpfast import ELU, MLP, Clip, LeakyReLU
from mlpfast.layers import Concat, Dense, Dropout, LayerNorm, Residual, Scale, flattened

WIDTHS = [2, 3, 7, 8, 9, 15, 16, 17, 31, 33, 47, 48, 49, 64, 65, 100]  # around the edges of the tiles
ACTIVATIONS = ["relu", "tanh", "sigmoid", "gelu", "gelu_tanh", "silu", "softplus", "mish", "sine", "identity"]
ACTIVATIONS += [LeakyReLU(0.2), ELU(0.7), Clip(-0.6, 0.9)]


def random_layers(random, width, dropout=False, depth=0):
    """The layers and the width after them."""
    layers = []
    for _ in range(random.integers(1, 4) if depth else random.integers(2, 8)):
        kind = random.choice(
            ["dense"] * 3 + ["f"] * 3 + ["norm", "scale", "drop"] + ["sum", "join"] * (depth < 2)
        )
        if kind == "dense":
            layers.append(Dense(width := int(random.choice(WIDTHS))))
        elif kind == "norm" and width > 3:  # a narrower one magnifies rounding
            layers.append(LayerNorm(1e-2))
        elif kind == "scale":
            layers.append(
                Scale(random.uniform(0.5, 1.5, width), random.normal(size=random.choice([1, width])) / 3)
            )
        elif kind == "drop" and dropout:
            layers.append(Dropout(0.25))
        elif kind in ("sum", "join"):
            inner, after = random_layers(random, width, dropout, depth + 1)
            if kind == "join":
                layers.append(Concat(*inner))
                width += after
            else:
                layers.append(Residual(*inner, *[Dense(width)] * (after != width)))
        else:
            layers.append(ACTIVATIONS[random.integers(len(ACTIVATIONS))])
    return layers, width


def arrays(net):
    """Every live parameter, in the order of `gradient_arrays`."""
    norms = [layer for layer in flattened(net.layers) if isinstance(layer, LayerNorm)]
    return [*net.weights, *net.biases, *(norm.gain for norm in norms), *(norm.bias for norm in norms)]


def gradient_arrays(gradients):
    return [*gradients.weights, *gradients.biases, *gradients.norm_gains, *gradients.norm_biases]


def random_graph(seed, dropout=False, **options):
    """A network with no parameter at a special value, and 37 rows for it."""
    random = np.random.default_rng(seed)
    inputs = int(random.choice(WIDTHS))
    net = MLP.from_layers(
        inputs, random_layers(random, inputs, dropout)[0], seed=seed, **{"output": "identity", **options}
    )
    for values in arrays(net):
        values += random.normal(size=values.shape) * (values.shape[1] ** -0.5 if values.ndim == 2 else 0.3)
    return net, random.normal(size=(37, inputs)).astype(net.dtype)


class Twin:
    """The same layers in PyTorch, in float64 and without dropout."""

    def __init__(self, net):
        import torch

        self.layers = net.layers
        self.parameters = [torch.tensor(values.astype(float), requires_grad=True) for values in arrays(net)]
        dense, both = len(net.weights), len(self.parameters) // 2
        groups = np.split(np.arange(2 * both), [dense, 2 * dense, dense + both])
        self.places = {
            Dense: list(zip(*groups[:2], strict=True)),
            LayerNorm: list(zip(*groups[2:], strict=True)),
        }

    def __call__(self, x):
        return self._run(self.layers, x, {kind: iter(places) for kind, places in self.places.items()})

    def _run(self, layers, x, places):
        import torch
        from torch.nn import functional

        for layer in layers:
            own = [self.parameters[i] for i in next(places[type(layer)])] if type(layer) in places else ()
            match layer:
                case Dense():
                    x = functional.linear(x, *own)
                case LayerNorm(eps):
                    x = functional.layer_norm(x, x.shape[-1:], *own, eps)
                case Scale(factor, offset):
                    x = x * torch.tensor(np.array(factor)) + torch.tensor(np.array(offset))
                case Residual():
                    x = x + self._run(layer.layers, x, places)
                case Concat():
                    x = torch.cat([self._run(layer.layers, x, places), x], -1)
                case LeakyReLU(slope):
                    x = functional.leaky_relu(x, slope)
                case ELU(alpha):
                    x = functional.elu(x, alpha)
                case Clip(low, high):
                    x = functional.hardtanh(x, low, high)
                case "gelu_tanh":
                    x = functional.gelu(x, approximate="tanh")
                case "sine":
                    x = x.sin()
                case str() if layer != "identity":
                    x = getattr(functional, layer)(x)
        return x
