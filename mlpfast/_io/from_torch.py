"""A `torch.nn.Sequential`, as it computes in `eval()` mode."""

from collections.abc import Callable
from typing import Any

from .._checks import Array, mismatch
from .._extras import needs_extra
from .._settings import LeakyReLU
from .chain import Chain, importing, plain_kind

with needs_extra("torch"):
    import torch
    from torch import nn

_CALLED = ("__call__", "_call_impl", "forward", "__iter__")  # on the way from a call to the layers


def _array(tensor: Any) -> Array:
    if tensor.dtype not in (torch.float32, torch.float64):
        raise ValueError(f"it computes in {tensor.dtype}; call .float() on the module first")
    if tensor.is_meta:
        raise ValueError("it is on the meta device, which holds no values")
    values: Array = tensor.detach().cpu().to_dense().numpy()
    return values


def _optional(tensor: Any, default: Any) -> Any:
    return default if tensor is None else _array(tensor)


def _batch_norm(chain: Chain, layer: Any) -> None:
    if layer.running_mean is None:
        raise ValueError(
            "it has no running statistics, so each row's result depends on the rest of its batch"
        )
    statistics = _array(layer.running_mean), _array(layer.running_var)
    chain.batch_norm(*statistics, layer.eps, _optional(layer.weight, 1.0), _optional(layer.bias, 0.0))


def _flatten(chain: Chain, layer: Any) -> None:
    if (layer.start_dim, layer.end_dim) != (1, -1):
        raise ValueError("it must flatten each example whole, with start_dim=1 and end_dim=-1")


def _gelu(chain: Chain, layer: Any) -> None:
    if layer.approximate != "none":
        raise ValueError("it is the tanh approximation, and mlpfast's GELU is the erf form")
    chain.activate("gelu")


def _prelu(chain: Chain, layer: Any) -> None:
    slope, *others = set(_array(layer.weight).tolist())
    if others:
        raise ValueError("its units have different slopes")
    chain.activate(LeakyReLU(slope))


def _softmax(chain: Chain, layer: Any) -> None:
    if layer.dim not in (None, 1, -1):
        raise ValueError(f"it runs along dim={layer.dim}, not along each example's outputs")
    chain.activate("softmax")


_LAYERS: dict[type, Callable[[Chain, Any], None]] = {
    nn.Linear: lambda chain, layer: chain.linear(_array(layer.weight), _optional(layer.bias, None)),
    nn.BatchNorm1d: _batch_norm,
    nn.Dropout: lambda chain, layer: chain.dropout(layer.p),
    nn.Flatten: _flatten,
    nn.Identity: lambda chain, _: chain.activate("identity"),
    nn.ReLU: lambda chain, _: chain.activate("relu"),
    nn.LeakyReLU: lambda chain, layer: chain.activate(LeakyReLU(layer.negative_slope)),
    nn.PReLU: _prelu,
    nn.Tanh: lambda chain, _: chain.activate("tanh"),
    nn.Sigmoid: lambda chain, _: chain.activate("sigmoid"),
    nn.GELU: _gelu,
    nn.SiLU: lambda chain, _: chain.activate("silu"),
    nn.Softmax: _softmax,
    nn.LogSoftmax: _softmax,
}


def _add(chain: Chain, module: Any, path: tuple[str, ...]) -> None:
    kind = plain_kind(module, (nn.Sequential, *_LAYERS), _CALLED)
    place = f"layer {'.'.join(path)!r}" if path else "the module"
    with importing(f"{place} ({type(module).__name__})"):
        # A mixin can replace a method of Module from behind `kind`.
        if kind is None or any(getattr(type(module), m, None) is not getattr(kind, m, None) for m in _CALLED):
            raise ValueError(
                f"from_torch takes a Sequential of {', '.join(known.__name__ for known in _LAYERS)}. For a "
                "module with its own forward or __iter__, use torch.onnx.export and MLP.from_onnx"
            )
        if module._forward_hooks or module._forward_pre_hooks:
            raise ValueError("it has forward hooks, which may change its result; remove them first")
        if module.training and nn.utils.parametrize.is_parametrized(module):
            raise ValueError("reading a parametrized weight in training can change it; call .eval() first")
        if kind is not nn.Sequential:
            _LAYERS[kind](chain, module)
            return
    # `named_children` would skip a layer that is used twice.
    for name, child in module._modules.items():
        _add(chain, child, (*path, name))


def read(module: object) -> Chain:
    if not isinstance(module, nn.Module):
        raise TypeError(mismatch("module", "a torch.nn.Sequential", module))
    if nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks:
        raise ValueError("cannot import under global forward hooks, which may change any result; remove them")
    chain = Chain()
    _add(chain, module, ())
    return chain
