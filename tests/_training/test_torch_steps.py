"""From the same weights, short runs follow PyTorch step for step."""

import numpy as np
import pytest
from networks import assert_close, parameters, random_data, random_network
from oracle import ACTIVATIONS, OBJECTIVES

import mlpfast

torch = pytest.importorskip("torch")
F = torch.nn.functional


def torch_loss(output, loss, z, t, smoothing):
    if output == "softmax":
        return F.cross_entropy(z, t, label_smoothing=smoothing)
    t = t.double()
    if output == "sigmoid":
        return F.binary_cross_entropy_with_logits(z, t)
    if output == "exp":
        # PyTorch leaves out the constant that makes a perfect fit score zero.
        return F.poisson_nll_loss(z, t) + (torch.xlogy(t, t) - t).mean()
    if isinstance(loss, mlpfast.Huber):
        return F.huber_loss(z, t, delta=loss.delta)
    if isinstance(loss, mlpfast.Quantile):
        return (loss.q * F.relu(t - z) + (1 - loss.q) * F.relu(z - t)).mean()
    return F.l1_loss(z, t) if loss == "absolute" else F.mse_loss(z, t)


def assert_follows_torch(optimizer, activation="relu", output="softmax", loss=None, smoothing=0.0):
    net = random_network([6, 9, 7, 3], activation=activation, output=output, dtype="float64")
    X, y = random_data(net, 80)
    tensors = [torch.tensor(values, requires_grad=True) for values in parameters(net)]
    theirs = (torch.optim.SGD if isinstance(optimizer, mlpfast.SGD) else torch.optim.AdamW)(
        tensors, **{key: value for key, value in vars(optimizer).items() if key not in ("clip_norm", "lazy")}
    )
    function = torch.clone if activation == "identity" else getattr(F, activation)
    for rows in np.split(np.arange(80), 8):
        z = torch.tensor(X[rows])
        for layer in range(3):
            z = F.linear(function(z) if layer else z, tensors[layer], tensors[3 + layer])
        value = torch_loss(output, loss, z, torch.tensor(y[rows]), smoothing)
        theirs.zero_grad()
        value.backward()
        theirs.step()
        net.partial_fit(X[rows], y[rows], optimizer=optimizer, loss=loss, label_smoothing=smoothing)
        assert net.history["loss"][-1] == pytest.approx(value.item(), rel=1e-10)
        assert_close(parameters(net), [tensor.detach().numpy() for tensor in tensors], 1e-10)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations(activation):
    assert_follows_torch(mlpfast.Adam(0.01), activation)


@pytest.mark.parametrize(("output", "loss"), OBJECTIVES, ids=str)
def test_losses(output, loss):
    assert_follows_torch(mlpfast.SGD(0.02), output=output, loss=loss)


def test_label_smoothing():
    assert_follows_torch(mlpfast.SGD(0.1), smoothing=0.1)


@pytest.mark.parametrize(
    "optimizer",
    [
        mlpfast.SGD(0.1, weight_decay=0.1),
        mlpfast.SGD(0.1, momentum=0.9),
        mlpfast.SGD(0.1, momentum=0.9, nesterov=True, weight_decay=0.1),
        mlpfast.Adam(0.01, betas=(0.5, 0.9), eps=1e-3, weight_decay=0.3),
    ],
    ids=str,
)
def test_optimizers(optimizer):
    assert_follows_torch(optimizer)
