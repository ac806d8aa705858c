"""PyTorch modules, directly and through both of PyTorch's ONNX exporters."""

import numpy as np
import pytest
from serving_cases import assert_matches

from mlpfast import MLP

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

X = np.random.default_rng(0).normal(size=(32, 4, 4)).astype(np.float32)
ROWS = X.reshape(32, 16)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["direct", "torchscript", "dynamo"])
def bring(request, tmp_path):
    def bring(module, x, opset=20, dynamic=True, **options):
        if request.param == "direct":
            return MLP.from_torch(module, **options)
        pytest.importorskip("onnx")
        if request.param == "dynamo":
            pytest.importorskip("onnxscript")
            how = {"dynamo": True, "dynamic_shapes": ({0: "n"},) if dynamic else None}
        else:
            how = {
                "dynamo": False,
                "input_names": ["x"],
                "dynamic_axes": {"x": {0: "n"}} if dynamic else None,
            }
        example = torch.from_numpy(x[: 2 if dynamic else 1])
        torch.onnx.export(module, (example,), tmp_path / "m.onnx", opset_version=opset, verbose=False, **how)
        return MLP.from_onnx(tmp_path / "m.onnx", **options)

    bring.way = request.param
    return bring


def source(module, x):
    return module.eval()(torch.from_numpy(x)).detach().numpy()


def norm(width):
    layer = nn.BatchNorm1d(width)
    for values in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
        nn.init.uniform_(values, 0.5, 2)
    return layer


@pytest.mark.parametrize("opset", [18, 20])  # GELU is spelt out before 20
def test_every_activation_and_place_of_batch_norm(bring, opset):
    layers = [nn.Flatten(), norm(16), nn.Linear(16, 12, bias=False), norm(12)]
    for activation in (
        nn.ReLU(),
        nn.LeakyReLU(0.2),
        nn.Tanh(),
        nn.Sigmoid(),
        nn.GELU(),
        nn.SiLU(),
        nn.PReLU(),
    ):
        layers += [activation, norm(12), nn.Dropout(0.25), nn.Sequential(nn.Identity(), nn.Linear(12, 12))]
        nn.init.normal_(layers[-1][1].weight, std=0.4)
    module = nn.Sequential(*layers).eval()
    net = bring(module, X, opset)
    assert net.sizes == (16, *[12] * 8)
    assert_matches(net.predict(X), source(module, X))


@pytest.mark.parametrize(
    ("last", "width", "result"),
    [
        (nn.Softmax(1), 3, MLP.predict_proba),
        (nn.LogSoftmax(-1), 3, MLP.predict_log_proba),
        (nn.Sigmoid(), 3, MLP.predict_proba),
        (nn.Sigmoid(), 1, lambda net, x: net.predict_proba(x)[:, 1:]),
        (nn.Tanh(), 3, MLP.predict),
        (nn.Identity(), 1, lambda net, x: net.predict(x)[:, None]),
    ],
)
def test_every_ending(bring, last, width, result):
    module = nn.Sequential(nn.Linear(16, 8), nn.ReLU(), nn.Linear(8, width), last).eval()
    assert_matches(result(bring(module, ROWS, dynamic=False), ROWS), source(module, ROWS))


def test_softmax_on_top_of_float64_logits(bring):
    module, x = (
        nn.Sequential(nn.Linear(16, 8), nn.Tanh(), nn.Linear(8, 2)).double().eval(),
        ROWS.astype(float),
    )
    net, logits = bring(module, x, output="softmax", classes=["no", "yes"]), source(module, x)
    assert_matches(net.logits(x), logits, 1e-13)
    assert np.array_equal(net.predict(x) == "yes", logits.argmax(axis=1))


class Custom(nn.Module):
    def __init__(self, residual=False):
        super().__init__()
        self.residual, self.first, self.second = residual, nn.Linear(16, 16), nn.Linear(16, 1)

    def forward(self, x):
        x = (x.view(x.size(0), -1) - 0.1) / 0.3
        hidden = self.first(x).relu()
        return self.second(hidden + x if self.residual else hidden).exp().squeeze(-1)


def test_custom_forward_comes_through_onnx(bring):
    module = Custom().eval()
    if bring.way == "direct":
        with pytest.raises(ValueError, match=r"Custom.*from_onnx"):
            bring(module, X)
        return
    net = bring(module, X)
    assert net.output == "exp"
    assert_matches(net.predict(X), source(module, X))
    with pytest.raises(ValueError, match=r"\(Add\).*one chain"):
        bring(Custom(residual=True).eval(), X)


@pytest.mark.parametrize("layer", [nn.LayerNorm(8), nn.GELU("tanh"), nn.Softmax(0)], ids=str)
def test_inexact_layers_are_refused_by_name(bring, layer):
    with pytest.raises(
        ValueError, match=rf"(?i)cannot import (layer '1'|node '.+') \({type(layer).__name__}"
    ):
        bring(nn.Sequential(nn.Linear(16, 8), layer).eval(), ROWS)


def hooked():
    layer = nn.Linear(4, 4)
    layer.register_forward_hook(lambda _, __, y: y * 2)
    return layer


class Doubled(nn.Linear):
    def forward(self, x):
        return super().forward(x) * 2


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        ([hooked()], "hooks"),
        ([Doubled(4, 4)], "own forward"),
        ([nn.Linear(4, 4).half()], "float16"),
        ([nn.Linear(5, 4)], "takes 5 values"),
        ([nn.BatchNorm1d(4, track_running_stats=False)], "running statistics"),
        ([nn.Flatten(0)], "start_dim"),
        ([nn.Softmax(1), nn.Linear(4, 4)], "follows softmax"),
    ],
)
def test_modules_that_compute_something_else_are_refused(layers, cause):
    with pytest.raises(ValueError, match=rf"layer '\d'.*{cause}"):
        MLP.from_torch(nn.Sequential(nn.Linear(4, 4), *layers))


def test_shared_and_stacked_layers_in_training_mode():
    square, relu = nn.Linear(16, 16), nn.ReLU()
    module = nn.Sequential(square, relu, nn.Dropout(0.5), square, relu, nn.Tanh(), norm(16))
    net = MLP.from_torch(module)
    assert module.training
    assert net._model.architecture.ops[0].dropout == 0.5
    assert_matches(net.predict(ROWS), source(module, ROWS))


def test_output_never_drops_the_source_s_own():
    with pytest.raises(ValueError, match="ends in softmax"):
        MLP.from_torch(nn.Sequential(nn.Linear(16, 2), nn.Softmax(1)), output="identity")
    bounded = nn.Sequential(nn.Linear(16, 2), nn.Sigmoid())
    assert_matches(MLP.from_torch(bounded, output="identity").predict(ROWS), source(bounded, ROWS))


class Backwards(nn.Sequential):
    def __iter__(self):
        return reversed(self._modules.values())


class Negating(nn.Module):
    def __call__(self, x):
        return -super().__call__(x)


class Negated(nn.Sequential, Negating):
    pass


class Intercepted(nn.Sequential):
    def _call_impl(self, x):
        return -super()._call_impl(x)


@pytest.mark.parametrize("kind", [Backwards, Negated, Intercepted])
def test_a_sequential_that_runs_in_its_own_way_is_refused(kind):
    with pytest.raises(ValueError, match=f"cannot import.*{kind.__name__}"):
        MLP.from_torch(nn.Sequential(kind(nn.Linear(4, 4), nn.ReLU())))


@pytest.mark.parametrize("register", ["register_module_forward_hook", "register_module_forward_pre_hook"])
def test_global_hooks_are_refused(register):
    hook = getattr(nn.modules.module, register)(lambda *_: torch.ones(4))
    with hook, pytest.raises(ValueError, match="global forward hooks"):
        MLP.from_torch(nn.Sequential(nn.Linear(4, 4)))
