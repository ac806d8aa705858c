"""A PyTorch module, as its `forward` computes in `eval()` mode. `torch.export` records that as a graph."""

import contextlib
import copy
import logging
import operator
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from .._checks import mismatch, whole
from .._extras import needs_extra
from .._settings import ELU, LeakyReLU
from .graph import Flow, Network, Step, formulas, importing, kept

with needs_extra("torch"):
    import torch
    from torch import fx, nn
    from torch.utils import _pytree as pytree

_REALS = (torch.float32, torch.float64)
_RESHAPES = {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze"}
_COPIES = {"to", "_to_copy", "type_as", "clone", "contiguous", "detach", "alias"}
_SPLITS = {"split", "split_with_sizes", "chunk", "tensor_split"}


def _real(value: Any) -> Any:
    """PyTorch lets an integer stand for a float."""
    return value if value is None or isinstance(value, Flow) else value * 1.0


def _or(value: Any, default: float) -> Any:
    return default if value is None else value


def _times(value: Any, factor: float) -> Any:
    if factor == 1:
        return _real(value)
    return value.affine(scale=_real(factor)) if isinstance(value, Flow) else _real(value) * factor


def _batch_norm(x: Flow, gain: Any, bias: Any, mean: Any, variance: Any, training: bool, *rest: Any) -> Flow:
    if training:
        raise ValueError(
            "it uses no running statistics, so each row's result depends on the rest of its batch"
        )
    return x.batch_norm(_or(gain, 1.0), _or(bias, 0.0), mean, variance, rest[1])


def _dropout(x: Flow, rate: float, training: bool) -> Flow:
    if training:
        raise ValueError("it drops units at random, even in eval() mode")
    return x.then("dropout", rate)


def _divide(first: Any, second: Any, rounding: str | None = None) -> Flow:
    if rounding:
        raise ValueError("it rounds its result")
    return formulas.divide(_real(first), _real(second))


def _index(x: Flow, indices: list[Any]) -> Flow:
    *before, columns = indices
    if any(each is not None for each in before) or not isinstance(columns, np.ndarray):
        raise ValueError("it must index one axis, by constants")
    return x.pick(len(before), columns)


def _activation(name: str) -> Callable[[Flow], Flow]:
    return lambda x: x.activate(name)


def _elu(x: Flow, alpha: float, scale: float, input_scale: float) -> Flow:
    return x.activate(ELU(alpha)) if scale == input_scale == 1 else _unknown()


def _clip(x: Flow, low: Any, high: Any = None) -> Flow:
    return formulas.clip(x, _real(low), _real(high))


# Each takes all the arguments of the ATen operator, in order.
_OPERATORS: dict[str, Callable[..., Flow]] = {
    "linear": Flow.linear,
    **dict.fromkeys(("matmul", "mm"), lambda x, weights: x.linear(weights.T)),
    "addmm": lambda b, x, weights, beta, alpha: _times(x.linear(weights.T), alpha).affine(shift=b * beta),
    "add": lambda x, other, alpha: formulas.add(_real(x), _times(other, alpha)),
    "sub": lambda x, other, alpha: Flow.subtract(_real(x), _times(other, alpha)),
    "rsub": lambda x, other, alpha: Flow.subtract(_real(other), _times(x, alpha)),
    "mul": lambda x, other: formulas.multiply(_real(x), _real(other)),
    "div": _divide,
    "neg": lambda x: x.affine(scale=-1.0),
    "pow": formulas.power,
    "square": lambda x: formulas.power(x, 2),
    "sqrt": lambda x: formulas.power(x, 0.5),
    "rsqrt": lambda x: formulas.power(x, -0.5),
    "erf": lambda x: x.then("erf"),
    "mean": lambda x, axes, keepdims=False, _=None: x.mean(axes, keepdims),
    "batch_norm": _batch_norm,
    "layer_norm": lambda x, shape, gain, bias, epsilon, _: x.layer_norm(
        -len(shape), _or(gain, 1.0), _or(bias, 0.0), epsilon
    ),
    "dropout": _dropout,
    **{name: _activation(name) for name in ("relu", "tanh", "sigmoid", "silu", "mish", "exp")},
    "sin": _activation("sine"),
    "gelu": lambda x, approximate: x.activate("gelu" if approximate == "none" else "gelu_tanh"),
    "leaky_relu": lambda x, slope: x.activate(LeakyReLU(slope)),
    "prelu": formulas.prelu,
    "elu": _elu,
    "celu": formulas.celu,
    "selu": formulas.selu,
    "softplus": formulas.softplus,
    **dict.fromkeys(("clamp", "clip", "hardtanh", "clamp_min"), _clip),
    "clamp_max": lambda x, high: _clip(x, None, high),
    "relu6": lambda x: _clip(x, 0, 6),
    **dict.fromkeys(("softmax", "log_softmax"), lambda x, axis, _: x.softmax(axis)),
    **dict.fromkeys(("cat", "concat", "concatenate"), Flow.join),
    "slice": lambda x, axis, start, stop, step: x.pick(axis, slice(start, stop, step)),
    "narrow": lambda x, axis, start, size: x.pick(axis, slice(start, start + size or None)),
    **dict.fromkeys(("select", "index_select"), Flow.pick),
    "index": _index,
}


def _unknown() -> Flow:
    raise ValueError("mlpfast has no exact counterpart of this operator here")


def _operator(node: Any) -> str:
    """Its name, which is the same for the form that works in place."""
    return str(node.target.__name__).split(".")[0].removesuffix("_")


def _place(node: Any) -> str:
    path, kind = [("", "forward"), *node.meta.get("nn_module_stack", {}).values()][-1]
    path = path.partition(".")[2]  # without the Sequential that `_export` puts around the module
    return f"{_operator(node)} in {f'layer {path!r}' if path else 'the module'} ({kind.split('.')[-1]})"


def _on_flows(node: Any, args: Any, kwargs: Any) -> Any:
    def translated(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.detach().cpu().to_dense().numpy()
        return replace(value, node=_place(node)) if isinstance(value, Flow) else value

    name, result = _operator(node), node.meta.get("val")
    rest = [kwargs.get(each.name, each.default_value) for each in node.target._schema.arguments[len(args) :]]
    x, *others = pytree.tree_map(translated, [*args, *rest])
    if name in _SPLITS:
        return x.split(others[-1], [part.shape[others[-1]] for part in result])
    if name not in {*_RESHAPES, *_COPIES, *_OPERATORS}:
        _unknown()
    if result.dtype not in _REALS:
        raise ValueError(f"it rounds to {result.dtype}")
    if name in _OPERATORS:
        return _OPERATORS[name](x, *others)
    return x.reshaped(list(result.shape)) if isinstance(x, Flow) else _unknown()


def _evaluate(node: Any, values: dict[fx.Node, Any]) -> Any:
    args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.get)
    inputs = [values.get(source) for source in node.all_input_nodes]
    if _operator(node) == "broadcast_tensors":  # a distribution's mean does not depend on its spread
        refusal = ValueError(f"cannot import {_place(node)}: it changes a value's shape")
        pairs = zip(node.args[0], node.meta["val"], strict=True)
        return [values[old] if old.meta["val"].shape == new.shape else refusal for old, new in pairs]
    if refused := [value for value in inputs if isinstance(value, ValueError)]:
        return refused[0]
    try:
        with importing(_place(node)):
            if node.target is operator.getitem:
                return args[0][args[1]]
            if not hasattr(node.target, "_schema"):
                _unknown()
            if torch.Tag.nondeterministic_seeded in node.target.tags and _operator(node) != "dropout":
                raise ValueError("it draws random numbers")
            if any(isinstance(value, Flow) for value in inputs):
                try:
                    return _on_flows(node, args, kwargs)
                except TypeError, AttributeError:
                    _unknown()  # a value of the network stands where only a constant can
            if node.target._schema.is_mutable:
                raise ValueError("it changes a constant in place")
            return node.target(*args, **kwargs)
    except ValueError as error:
        return error


def _overwrite(node: Any, values: dict[fx.Node, Any]) -> None:
    """An operator that works in place also changes every view of its tensor."""
    changed = node.args[0].meta["val"]
    for other in values:
        for view in pytree.tree_leaves(other.meta.get("val")):
            if (
                isinstance(view, torch.Tensor)
                and not view.is_sparse
                and _memory(view)[0] == _memory(changed)[0]
            ):
                is_same = view is other.meta["val"] and _memory(view) == _memory(changed)
                refusal = ValueError(f"cannot import {_place(node)}: it changes part of a tensor in place")
                values[other] = values[node] if is_same else refusal


def _memory(tensor: Any) -> tuple[Any, ...]:
    return tensor.untyped_storage()._cdata, tensor.storage_offset(), tensor.shape, tensor.stride()


def _outputs(program: Any, x: Flow) -> dict[Any, Any]:
    """By key if `forward` returns a dict, and otherwise by position."""
    constants = {**program.state_dict, **program.constants}
    known = {spec.arg.name: constants.get(spec.target, x) for spec in program.graph_signature.input_specs}
    values: dict[fx.Node, Any] = {}
    *nodes, end = program.graph.nodes
    for node in nodes:
        if node.op == "placeholder":
            values[node] = known[node.name]
        elif node.op == "call_function":
            values[node] = _evaluate(node, values)
            if hasattr(node.target, "_schema") and node.target._schema.is_mutable:
                _overwrite(node, values)
    results = [values.get(node) for node in end.args[0]]
    returned = pytree.tree_unflatten(results, program.call_spec.out_spec)
    outputs = returned if isinstance(returned, dict) else dict(enumerate(results))
    return {name: value for name, value in outputs.items() if value is not None and value is not x}


class _CopyingResults(torch.overrides.TorchFunctionMode):
    """Lets `deepcopy` pass tensors that a module kept from an earlier call."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.Tensor.__deepcopy__:
            return args[0].detach().clone()
        return function(*args, **kwargs or {})


@contextlib.contextmanager
def _evaluating(module: nn.Module) -> Iterator[nn.Module]:
    """A copy in `eval()` mode, since `forward` may store what it computes. Else the module, for a while."""
    with contextlib.suppress(Exception), _CopyingResults():  # such as one that holds a lock
        module = copy.deepcopy(module)
    modes = {part: part.training for part in module.modules()}
    validates = torch.distributions.Distribution._validate_args
    log = logging.getLogger("torch._subclasses.fake_tensor")  # prints a traceback for each wrong width
    was_silent, log.disabled = log.disabled, True
    try:
        for part in modes:
            part.training = False
        torch.distributions.Distribution.set_default_validate_args(False)  # which would branch on values
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            yield module
    finally:
        log.disabled = was_silent
        torch.distributions.Distribution.set_default_validate_args(validates)
        for part, mode in modes.items():
            part.training = mode


def _examples(module: nn.Module, inputs: Any) -> list[tuple[int, ...]]:
    """The shapes to try. Layers need not be listed in the order in which they run."""
    if inputs is not None:
        sizes = inputs if isinstance(inputs, list | tuple) else [inputs]
        return [tuple(whole("inputs", size, 1) for size in sizes)]
    widths = [part.in_features for part in module.modules() if isinstance(part, nn.Linear)]
    if not widths:
        raise ValueError("it has no Linear layer to tell the width of its input; pass inputs=")
    return [(width,) for width in dict.fromkeys(widths)]


def _export(module: nn.Module, examples: list[tuple[int, ...]], rows: int) -> tuple[Any, tuple[int, ...]]:
    reals = [tensor for tensor in (*module.parameters(), *module.buffers()) if tensor.is_floating_point()]
    for tensor in reals:
        if tensor.dtype not in _REALS:
            raise ValueError(f"it computes in {tensor.dtype}; call .float() on the module first")
        if tensor.is_meta:
            raise ValueError("it is on the meta device, which holds no values")
    like, errors = [*reals, torch.zeros(0)][0], []
    for example in examples:
        x = torch.zeros(rows, *example, dtype=like.dtype, device=like.device)
        try:
            # As a child, the module is called as its user would call it, with its own `__call__`.
            return torch.export.export(nn.Sequential(module), (x,), strict=False), example
        except Exception as error:  # the user's own code can raise anything
            errors.append(f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}")
    raise ValueError(
        f"torch.export cannot follow its forward on examples of shape {examples[0]} ({errors[0]}). It must "
        "take one tensor and not branch on its values; inputs= gives another shape"
    )


def _are_alike(first: list[Step], second: list[Step]) -> bool:
    pairs, seen = list(zip(first, second, strict=False)), set()
    while pairs:
        one, other = pair = pairs.pop()
        if pair not in seen:
            seen.add(pair)
            same = (one.kind, len(one.sources)) == (other.kind, len(other.sources))
            same = same and len(one.values) == len(other.values)
            if not (same and all(map(_are_equal, one.values, other.values, strict=True))):
                return False
            pairs += zip(one.sources, other.sources, strict=True)
    return len(first) == len(second)


def _are_equal(one: Any, other: Any) -> bool:
    return np.array_equal(one, other, equal_nan=True) if isinstance(one, np.ndarray) else bool(one == other)


def read(module: object, inputs: Any, keep: Any) -> Network:
    if not isinstance(module, nn.Module):
        raise TypeError(mismatch("module", "a torch.nn.Module", module))
    if nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks:
        raise ValueError(
            "cannot import under global forward hooks, which would also run on the tracer's modules"
        )
    place, traces = f"the module ({type(module).__name__})", []
    with importing(place):
        examples = _examples(module, inputs)
    with _evaluating(module) as source:
        # A graph holds the size of its batch as plain numbers, so only a second one shows what depends on it.
        for rows in (2, 3):
            with importing(place):
                program, example = _export(source, examples, rows)
            examples = [example]
            traces.append(kept(_outputs(program, Flow.input(example, rows)), keep))
    if not _are_alike(*([flow.step for flow in flows] for flows in traces)):
        raise ValueError(f"cannot import {place}: it computes with the size of the batch")
    return Network(traces[0])
