"""A network as one C file. `c_source` says what the marks in its templates mean."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._model import Model
from . import c_source
from .c_source import TYPES, constant
from .exports import input_type, ops_with_arrays, output_type, plain_classes
from .model_file import FilePath

_OUTPUTS = {
    "identity": "for (long j = 0; j < @_N_OUTPUTS; j++) y[j] = z[j];",
    "scaled": "for (long j = 0; j < @_N_OUTPUTS; j++)\n"
    "        y[j] = (double)z[j] / @_target_scale[j] + @_target_offset[j];",
    "exp": "for (long j = 0; j < @_N_OUTPUTS; j++) y[j] = exp$(z[j]);",
    "sigmoid": "for (long j = 0; j < @_N_OUTPUTS; j++) y[j] = 1 / (1 + exp$(-z[j]));",
    "binary": "y[0] = 1 / (1 + exp$(z[0]));\n    y[1] = 1 / (1 + exp$(-z[0]));",
    "softmax": """const @_real top = z[@_largest(z)];
    @_real sum = 0;
    for (long j = 0; j < @_N_OUTPUTS; j++) sum += y[j] = exp$(z[j] - top);
    for (long j = 0; j < @_N_OUTPUTS; j++) y[j] /= sum;""",
}
_CLASSIFY = """\
    for (long i = 0; i < @_N_INPUTS; i++)
        if (!isfinite(x[i])) return -1;
    for (long j = 0; j < {logits}; j++)
        if (!isfinite(z[j])) return -1;
    return {choice};"""
_LARGEST = """\
static long @_largest(const @_real *z) {
    long best = 0;
    for (long j = 1; j < @_N_OUTPUTS; j++)
        if (z[j] > z[best]) best = j;
    return best;
}
"""


def _declarations(model: Model, given: np.dtype[Any]) -> Iterator[str]:
    shape = model.architecture
    yield f"#define @_N_INPUTS {shape.inputs}\n#define @_N_OUTPUTS {shape.n_classes or shape.outputs}"
    yield f"typedef {TYPES[given.name]} @_input;\ntypedef {TYPES[output_type(model).name]} @_output;\n"
    results = "probabilities" if shape.output in ("softmax", "sigmoid") else "values"
    yield f"/* Reads one example's @_N_INPUTS raw values from x, and writes @_N_OUTPUTS {results} to y. */"
    yield "void @_predict(const @_input *x, @_output *y);"
    if shape.n_classes:
        yield "/* The index of the likeliest class; -1 if x has NaN or infinity, or if it overflows. */"
        yield "long @_classify(const @_input *x);"


def _constants(model: Model) -> Iterator[str]:
    schema = model.schema
    for side, scaling in (("input", schema.input_scaling), ("target", schema.target_scaling)):
        if scaling is not None:
            yield constant(f"{side}_offset", scaling.offset)
            yield constant(f"{side}_scale", scaling.scale)
    for _, arrays in ops_with_arrays(model):
        yield from (constant(name, values.T) for name, values in arrays.items())


def _logits(model: Model) -> Iterator[str]:
    value = (
        "(((double)x[i] - @_input_offset[i]) * @_input_scale[i])" if model.schema.input_scaling else "x[i]"
    )
    yield "static void @_logits(@_real *logits, const @_input *x) {"
    yield from c_source.forward_pass(list(ops_with_arrays(model)), model.architecture.dtype, value)
    yield "}\n"


def _functions(model: Model) -> Iterator[str]:
    shape = model.architecture
    yield from c_source.helpers(list(ops_with_arrays(model)))
    yield from _logits(model)
    if shape.output == "softmax":
        yield _LARGEST
    is_binary = shape.output == "sigmoid" and shape.outputs == 1
    ending = "binary" if is_binary else "scaled" if model.schema.target_scaling else shape.output
    start = f"    @_real z[{shape.outputs}];\n    @_logits(z, x);"
    yield f"void @_predict(const @_input *x, @_output *y) {{\n{start}\n    {_OUTPUTS[ending]}\n}}\n"
    if shape.n_classes:
        choice = "z[0] > 0" if is_binary else "@_largest(z)"
        body = _CLASSIFY.format(logits=shape.outputs, choice=choice)
        yield f"long @_classify(const @_input *x) {{\n{start}\n{body}\n}}\n"


def write(model: Model, path: FilePath, name: object, input_dtype: Any) -> None:
    shape, schema = model.architecture, model.schema
    names = {"classes[@_N_OUTPUTS]": plain_classes(schema.classes), "columns[@_N_INPUTS]": schema.columns}
    with model.reading():
        model.require_finite_parameters()
        parts = _declarations(model, input_type(model, input_dtype)), [*_constants(model), *_functions(model)]
        lines = list(c_source.source(f"A network with {shape.output} output", shape.dtype, names, *parts))
    c_source.write(path, name, shape.dtype, lines)
