"""PyTorch modules, directly and through both of PyTorch's ONNX exporters."""

import threading
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from serving_cases import assert_matches

from mlpfast import MLP
from mlpfast.layers import Dense

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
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
    results = module.eval()(torch.from_numpy(x))
    return (torch.cat(results, 1) if isinstance(results, tuple) else results).detach().numpy()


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
    def __init__(self, formula, *parts):
        super().__init__()
        self.formula, self.parts = formula, nn.ModuleList(parts)

    def forward(self, x):
        return self.formula(x, *self.parts)


def layer_norm(width):
    layer = nn.LayerNorm(width, eps=0.01)
    for values in layer.parameters():
        nn.init.uniform_(values, 0.5, 2)
    return layer


def latent(activation):
    return nn.Sequential(L(16, 12), activation(), L(12, 12), activation())


class PPO(nn.Module):
    """Stable-Baselines3's ActorCriticPolicy: actions, values and log probabilities."""

    def __init__(self, deterministic=True):
        super().__init__()
        self.extractor, self.policy_net, self.value_net = nn.Flatten(), latent(nn.Tanh), latent(nn.Tanh)
        self.action, self.value, self.log_std = L(12, 3), L(12, 1), nn.Parameter(torch.zeros(3))
        self.deterministic, self.action_dist = deterministic, SimpleNamespace(distribution=None)

    def forward(self, obs):
        features = self.extractor(obs.float())
        mean = self.action(self.policy_net(features))
        normal = torch.distributions.Normal(mean, torch.ones_like(mean) * self.log_std.exp())
        self.action_dist.distribution = normal
        actions = normal.mean if self.deterministic else normal.rsample()
        values = self.value(self.value_net(features))
        return actions.reshape((-1, 3)), values, normal.log_prob(actions).sum(dim=1)


def sac(obs, extractor, latent_pi, mu, log_std):
    hidden = latent_pi(extractor(obs.float()))
    return torch.tanh(mu(hidden)), torch.clamp(log_std(hidden), -0.2, 0.1)


def resnet_block():
    branch = nn.Sequential(norm(12), L(12, 20), nn.ReLU(), nn.Dropout(0.2), L(20, 12), nn.Dropout(0.1))
    return Custom(lambda x, f: x + f(x), branch)


def sine(inputs):
    return Custom(lambda x, linear: torch.sin(30 * linear(x) / 8), L(inputs, 12))


def encoder(x, trunk, mu, log_var):
    hidden = trunk(x.view(x.size(0), -1))
    return mu(hidden), log_var(hidden)


def dueling(x, trunk, value, advantage):
    hidden = trunk(x)
    gains = advantage(hidden)
    return value(hidden) + gains - gains.mean(1, keepdim=True)


def halves(x, linear):
    mean, log_std = linear(x).chunk(2, dim=-1)
    return log_std.clamp(min=-0.2), mean.tanh()


def skip(x, first, norm, last):
    return last(norm(torch.cat([x, first(x).relu()], 1)).relu())


def in_place(x, first, last):
    hidden = first(x)
    hidden.view(-1, 16).relu_()
    hidden += x
    return last(hidden)


L, S = nn.Linear, nn.Sequential
# Each with the sizes that it comes in with, which show that no matrix was added.
ARCHITECTURES = {
    "SAC actor": (lambda: Custom(sac, nn.Flatten(), latent(nn.ReLU), L(12, 3), L(12, 3)), None),
    "ResNet": (
        lambda: S(L(16, 12), resnet_block(), resnet_block(), norm(12), nn.ReLU(), L(12, 2)),
        (16, 12, 20, 12, 20, 12, 2),
    ),
    "LayerNorm critic": (
        lambda: S(L(16, 12), layer_norm(12), nn.Tanh(), L(12, 12), layer_norm(12), nn.ELU(0.5), L(12, 2)),
        (16, 12, 12, 2),
    ),
    "SIREN": (lambda: S(sine(16), sine(12), L(12, 3)), (16, 12, 12, 3)),
    "VAE encoder": (lambda: Custom(encoder, latent(nn.ReLU), L(12, 3), L(12, 3)), (16, 12, 12, 6)),
    "skip": (lambda: Custom(skip, L(16, 5), layer_norm(21), L(21, 2)), (16, 5, 2)),
    "activations": (
        lambda: S(
            *(nn.Hardtanh(-1, 2), L(16, 8), nn.CELU(0.5), nn.Mish(), L(8, 8), nn.SELU()),
            *(nn.GELU("tanh"), nn.Softplus(2), L(8, 3), nn.Softplus()),
        ),
        (16, 8, 8, 3),
    ),
    "halves": (lambda: Custom(halves, L(16, 6)), None),
}


@pytest.mark.parametrize(
    ("bring", "name"),
    # The dynamo exporter takes seconds, so it gets only what it writes in a way of its own.
    [*product(["direct", "torchscript"], ARCHITECTURES), ("dynamo", "activations"), ("dynamo", "halves")],
    indirect=["bring"],
)
def test_public_architectures(bring, name):
    make, sizes = ARCHITECTURES[name]
    module = make().eval()
    net = bring(module, ROWS, opset=18)
    assert_matches(net.predict(ROWS), source(module, ROWS))
    assert sizes in (None, net.sizes)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("bring", ["direct", "torchscript"], indirect=True)
def test_a_ppo_policy_keeps_its_actions(bring):
    policy = PPO()
    actions = policy(torch.from_numpy(X))[0].detach()
    if bring.way == "direct":
        before = policy.action_dist.distribution
        net = bring(policy, X, keep=0)
        assert policy.action_dist.distribution is before
    else:
        net = bring(Custom(lambda x, policy: policy(x)[0], policy), X)
    assert net.sizes == (16, 12, 12, 3)
    assert_matches(net.predict(X), actions.numpy())


def test_a_policy_that_samples_can_still_give_its_values():
    policy = PPO(deterministic=False)
    with pytest.raises(ValueError, match=r"random numbers.*keep="):
        MLP.from_torch(policy)
    values = policy(torch.from_numpy(X))[1].detach().numpy()
    assert_matches(MLP.from_torch(policy, keep=1).predict(X), values[:, 0])


@pytest.mark.parametrize("bring", ["torchscript"], indirect=True)
def test_a_layer_norm_that_is_written_out(bring):
    module = S(L(16, 8), layer_norm(8), L(8, 2)).eval()
    net = bring(module, ROWS, opset=13)
    assert net.sizes == (16, 8, 2)
    assert_matches(net.predict(ROWS), source(module, ROWS))


BOUNDS = torch.linspace(0.1, 1, 16)


@pytest.mark.parametrize(
    ("formula", "parts"),
    [
        (dueling, lambda: (latent(nn.ReLU), L(12, 1), L(12, 4))),
        (in_place, lambda: (L(16, 16), L(16, 2))),
        (lambda x, f, g: (f(x).tanh() - g(x).relu()).sigmoid()[:, [2, 0]], lambda: (L(16, 3), L(16, 3))),
        (lambda x, last, first: last(first(x).relu()), lambda: (L(5, 2), L(16, 5))),
        (lambda x, f: f(torch.clamp((x - 1) / BOUNDS, -BOUNDS, 2 * BOUNDS)), lambda: (L(16, 2),)),
        (lambda x, f: (z := f(x)) * torch.sigmoid(1.702 * z), lambda: (L(16, 2),)),
    ],
)
def test_other_forwards(formula, parts):
    module = Custom(formula, *parts())
    assert_matches(MLP.from_torch(module).predict(ROWS), source(module, ROWS))


def test_inputs_gives_the_shape_and_keep_a_key():
    module = Custom(lambda x, f: {"skipped": x.cumsum(1), "z": f(x[:, 1:].flatten(1))}, L(12, 2))
    module.lock = threading.Lock()  # which cannot be copied
    with pytest.raises(ValueError, match=r"shape \(12,\).*inputs="):
        MLP.from_torch(module)
    net = MLP.from_torch(module, inputs=(4, 4), keep="z")
    assert module.training
    assert_matches(net.predict(X), module(torch.from_numpy(X))["z"].detach().numpy())


def test_a_scaling_comes_in_as_the_input_scaling(bring):
    module = Custom(lambda x, f: f((x.view(x.size(0), -1) - 0.1) / 0.3).exp().squeeze(-1), L(16, 1)).eval()
    net = bring(module, X)
    assert (net.output, net.input_scaling is None) == ("exp", False)
    assert_matches(net.predict(X), source(module, X))


def test_a_last_activation_has_no_parameters():
    net = MLP.from_torch(S(L(16, 3), nn.Tanh()))
    assert net.layers == (Dense(3), "tanh")


@pytest.mark.parametrize("layer", [nn.Hardswish(), nn.Softmax(0)], ids=str)
def test_inexact_layers_are_refused_by_name(bring, layer):
    with pytest.raises(
        ValueError, match=rf"(?i)cannot import .*(layer '1'|node '.+') \({type(layer).__name__}"
    ):
        bring(S(L(16, 8), layer).eval(), ROWS)


def overwriting(z):
    z[:, :2].mul_(2)
    return z


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        (L(4, 4).half(), "float16"),
        (L(5, 4), "cannot follow"),
        (nn.BatchNorm1d(4, track_running_stats=False), "layer '1'.*running statistics"),
        (S(nn.Softmax(1), L(4, 4)), "layer '1.0'.*only end"),
        (nn.Softplus(threshold=2), "turns into a line"),
        (nn.GLU(), "glu in layer '1'"),
        (Custom(lambda z: z if z.sum() > 0 else -z), "branch on its values"),
        (Custom(lambda z: z / len(z)), "size of the batch"),
        (Custom(lambda z: z - z.mean(0)), "axis 0"),
        (Custom(lambda z: z[:2]), "rows of the batch"),
        (Custom(lambda z: z + torch.randn(4)), "random numbers"),
        (Custom(lambda z: F.dropout(z, 0.5)), "at random"),
        (Custom(lambda z: z.half().float()), "rounds to"),
        (Custom(lambda z: z * z.tanh()), "no SiLU"),
        (Custom(lambda z: z * (z.square().mean(1, keepdim=True) + 1e-5).rsqrt()), "or layer norm"),
        (Custom(overwriting), "in place"),
    ],
)
def test_modules_that_compute_something_else_are_refused(layer, cause):
    with pytest.raises(ValueError, match=f"cannot import.*{cause}"):
        MLP.from_torch(S(L(4, 4), layer))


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
def test_a_sequential_that_runs_in_its_own_way_is_followed(kind):
    module = kind(L(16, 16), nn.ReLU())
    assert_matches(MLP.from_torch(module).predict(ROWS), source(module, ROWS))


def test_a_layer_s_hooks_are_followed():
    module = S(L(16, 4), nn.Tanh())
    module[0].register_forward_pre_hook(lambda _, args: args[0] + 1)
    module.register_forward_hook(lambda _, __, y: y * 2)
    assert_matches(MLP.from_torch(module).predict(ROWS), source(module, ROWS))


@pytest.mark.parametrize("register", ["register_module_forward_hook", "register_module_forward_pre_hook"])
def test_global_hooks_are_refused(register):
    hook = getattr(nn.modules.module, register)(lambda *_: torch.ones(4))
    with hook, pytest.raises(ValueError, match="global forward hooks"):
        MLP.from_torch(S(L(4, 4)))
