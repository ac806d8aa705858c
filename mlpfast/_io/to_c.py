"""A network as one file, both C99 and C++, that needs only standard headers and allocates nothing.

In the templates, `@` stands for the prefix of every name, `@@` for the file's checksum, and `$` for the
suffix of a float function.
"""

import re
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .._architecture import Architecture
from .._checks import Array, mismatch
from .._model import Model
from .._ops import Op
from .._version import __version__
from .exports import activation_numbers, input_type, ops_with_arrays, output_type, plain_classes
from .model_file import FilePath, write_atomically

_TYPES = {"float32": "float", "float64": "double", "int8": "signed char", "uint16": "unsigned short"}
_SOFTPLUS = "(z < 0 ? 0 : z) + log1p$(exp$(-fabs$(z)))"
# Each keeps a NaN a NaN, and none overflows into a wrong value.
_ACTIVATIONS = {
    "relu": "z < 0 ? 0 : z",
    "leaky_relu": "z < 0 ? z * {0} : z",
    "tanh": "tanh$(z)",
    "sigmoid": "1 / (1 + exp$(-z))",
    "gelu": "z / 2 * erfc$(z * -0.70710678118654752$)",
    "silu": "z / (1 + exp$(-z))",
    "elu": "z < 0 ? {0} * expm1$(z) : z",
    "softplus": _SOFTPLUS,
    "mish": f"z * tanh$({_SOFTPLUS})",
    "sine": "sin$(z)",
    "gelu_tanh": "z / (1 + exp$(-z * (1.5957691216057308$ + 0.07135481627260025$ * z * z)))",
    "clip": "z < {0} ? {0} : z > {1} ? {1} : z",
}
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
_DENSE = """\
/* z = a W + b, with one row of W for each input, so that the inner loop vectorises. */
static void @_dense(@_real *@_RESTRICT z, const @_real *@_RESTRICT a, const @_real *w,
                    const @_real *b, long inputs, long outputs) {
    for (long j = 0; j < outputs; j++) z[j] = b[j];
    for (long i = 0; i < inputs; i++, w += outputs)
        for (long j = 0; j < outputs; j++) z[j] += a[i] * w[j];
}
"""
_DENSE_INT8 = """\
/* z = a W + b, where a weight is an integer times its input's and its output's scale. */
static void @_dense_int8(float *@_RESTRICT z, const float *@_RESTRICT a, const signed char *w,
                         const float *input_scales, const float *output_scales, const float *b,
                         long inputs, long outputs) {
    for (long j = 0; j < outputs; j++) z[j] = 0;
    for (long i = 0; i < inputs; i++, w += outputs)
        for (long j = 0; j < outputs; j++) z[j] += a[i] * input_scales[i] * (float)w[j];
    for (long j = 0; j < outputs; j++) z[j] = z[j] * output_scales[j] + b[j];
}
"""
_DENSE_BFLOAT16 = """\
#include <stdint.h>
#include <string.h>

/* z = a W + b, where a weight is the upper half of a float. */
static void @_dense_bfloat16(float *@_RESTRICT z, const float *@_RESTRICT a, const unsigned short *w,
                             const float *b, long inputs, long outputs) {
    for (long j = 0; j < outputs; j++) z[j] = b[j];
    for (long i = 0; i < inputs; i++, w += outputs)
        for (long j = 0; j < outputs; j++) {
            const uint32_t bits = (uint32_t)w[j] << 16;
            float weight;
            memcpy(&weight, &bits, sizeof weight);
            z[j] += a[i] * weight;
        }
}
"""
_NORM = """\
/* Layer normalisation. The sums are doubles, in which the squares of floats cannot overflow. */
static void @_norm(@_real *@_RESTRICT z, const @_real *@_RESTRICT a, const @_real *gain,
                   const @_real *b, long width, double epsilon) {
    double mean = 0, squares = 0;
    for (long j = 0; j < width; j++) mean += (double)a[j];
    mean /= (double)width;
    for (long j = 0; j < width; j++) squares += ((double)a[j] - mean) * ((double)a[j] - mean);
    const double inverse = 1 / sqrt(squares / (double)width + epsilon);
    for (long j = 0; j < width; j++) z[j] = (@_real)(((double)a[j] - mean) * inverse) * gain[j] + b[j];
}
"""
_HELPERS = {"dense": _DENSE, "dense_int8": _DENSE_INT8, "dense_bfloat16": _DENSE_BFLOAT16, "norm": _NORM}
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


def _string(name: object) -> str:
    """A UTF-8 literal with all but harmless characters in octal: no early end, no trigraph."""
    try:
        data = str(name).encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise ValueError(f"the name {name!r} is not valid Unicode, so C cannot hold it") from None
    if 0 in data:
        raise ValueError(f"the name {name!r} has a NUL character, which would end a C string")
    return '"' + re.sub(rb"[^\w .+-]", lambda match: b"\\%03o" % match[0][0], data).decode() + '"'


def _initializer(items: list[str], per_line: int) -> str:
    lines = (", ".join(items[first : first + per_line]) for first in range(0, len(items), per_line))
    return "{\n    " + ",\n    ".join(lines) + "\n};\n"


def _literals(values: Array) -> list[str]:
    """With enough digits to give the same bits."""
    form = {"float32": "{:.8e}f", "float64": "{:.16e}"}.get(values.dtype.name, "{}")
    return list(map(form.format, values.ravel().tolist()))


def _identifier(name: str) -> str:
    return "@_" + name.replace(".", "_")


def _constant(name: str, values: Array) -> str:
    declaration = f"static const {_TYPES[values.dtype.name]} {_identifier(name)}[{values.size}]"
    return f"{declaration} = {_initializer(_literals(values), 24 // values.itemsize)}"


def _declarations(model: Model, given: np.dtype[Any], names: Iterable[str]) -> Iterator[str]:
    shape = model.architecture
    yield f"/* A network with {shape.output} output, from mlpfast {__version__}."
    yield " * Compile it as C99 or C++ and link with -lm. Several threads may call its functions at once."
    yield " * To use this file as its own header, define @_DECLARATIONS_ONLY before including it. */"
    yield "#ifndef @_DECLARED_@@\n#define @_DECLARED_@@"
    yield '#ifdef __cplusplus\nextern "C" {\n#endif\n'
    yield f"#define @_N_INPUTS {shape.inputs}\n#define @_N_OUTPUTS {shape.n_classes or shape.outputs}"
    yield f"typedef {_TYPES[given.name]} @_input;\ntypedef {_TYPES[output_type(model).name]} @_output;\n"
    results = "probabilities" if shape.output in ("softmax", "sigmoid") else "values"
    yield f"/* Reads one example's @_N_INPUTS raw values from x, and writes @_N_OUTPUTS {results} to y. */"
    yield "void @_predict(const @_input *x, @_output *y);"
    if shape.n_classes:
        yield "/* The index of the likeliest class; -1 if x has NaN or infinity, or if it overflows. */"
        yield "long @_classify(const @_input *x);"
    for name in names:
        yield f"extern const char *const @_{name}; /* UTF-8 */"
    yield "\n#ifdef __cplusplus\n}\n#endif\n#endif\n"


def _constants(model: Model) -> Iterator[str]:
    schema = model.schema
    for side, scaling in (("input", schema.input_scaling), ("target", schema.target_scaling)):
        if scaling is not None:
            yield _constant(f"{side}_offset", scaling.offset)
            yield _constant(f"{side}_scale", scaling.scale)
    for _, arrays in ops_with_arrays(model):
        yield from (_constant(name, values.T) for name, values in arrays.items())


def _plan_buffers(shape: Architecture) -> tuple[list[str], dict[str, int]]:
    """Each tensor's buffer, and the buffers' lengths. One is free again after the last op that reads it."""
    last_reader = {tensor: op for op in shape.ops for tensor in (op.source, op.skip)}
    places: list[str] = []
    lengths: dict[str, int] = {}
    tenants: dict[str, int] = {}
    for op in shape.ops:  # each reads the tensor that the op before it wrote
        free = (name for name, tensor in tenants.items() if last_reader[tensor].source < op.source - 1)
        place = next(free, f"a{len(tenants)}")
        tenants[place], lengths[place] = op.source, max(lengths.get(place, 0), op.inputs)
        places.append(place)
    return [*places, "logits"], lengths


def _helper(op: Op, constants: dict[str, Array]) -> str:
    types = {values.dtype.name for values in constants.values()}
    return op.kind + "_int8" * ("int8" in types) + "_bfloat16" * ("uint16" in types)


def _statements(op: Op, constants: dict[str, Array], places: list[str], real: np.dtype[Any]) -> Iterator[str]:
    (old, new), arrays = places[op.source : op.source + 2], list(map(_identifier, constants))
    each = "for (long j = 0; j < {}; j++)".format
    if op.kind in _HELPERS:
        last = op.outputs if op.kind == "dense" else op.epsilon
        yield f"@_{_helper(op, constants)}({new}, {old}, {', '.join(arrays)}, {op.inputs}, {last!r});"
    else:
        scaling = " * {}[j] + {}[j]".format(*arrays) if op.scale else ""
        yield f"{each(op.inputs)} {new}[j] = {old}[j]{scaling};"
    if op.activation != "identity":
        formula = _ACTIVATIONS[op.activation].format(*_literals(activation_numbers(op, real)))
        yield f"{each(op.outputs)} {{ /* {op.activation} */"
        yield from (f"    const @_real z = {new}[j];", f"    {new}[j] = {formula};", "}")
    if op.kind == "concat":
        yield f"{each(op.outputs - op.inputs)} {new}[{op.inputs} + j] = {places[op.skip]}[j];"
    elif op.skip >= 0:
        yield f"{each(op.outputs)} {new}[j] += {places[op.skip]}[j];"


def _logits(model: Model) -> Iterator[str]:
    places, lengths = _plan_buffers(model.architecture)
    buffers = [f"{name}[{length}]" for name, length in lengths.items()]
    yield f"static void @_logits(@_real *logits, const @_input *x) {{\n    @_real {', '.join(buffers)};"
    value = (
        "(((double)x[i] - @_input_offset[i]) * @_input_scale[i])" if model.schema.input_scaling else "x[i]"
    )
    yield f"    for (long i = 0; i < @_N_INPUTS; i++) {places[0]}[i] = (@_real){value};"
    for op, arrays in ops_with_arrays(model):
        for line in _statements(op, arrays, places, model.architecture.dtype):
            yield f"    {line}"
    yield "}\n"


def _functions(model: Model) -> Iterator[str]:
    shape = model.architecture
    used = {_helper(*each) for each in ops_with_arrays(model)}
    yield from (helper for name, helper in _HELPERS.items() if name in used)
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


def _source(model: Model, given: np.dtype[Any]) -> Iterator[str]:
    lists = {"classes[@_N_OUTPUTS]": plain_classes(model), "columns[@_N_INPUTS]": model.schema.columns}
    names = {name: list(map(_string, values)) for name, values in lists.items() if values}
    yield from _declarations(model, given, names)
    yield "#if !defined(@_DECLARATIONS_ONLY) && !defined(@_DEFINED_@@)\n#define @_DEFINED_@@"
    yield "#include <math.h>\n"
    yield "#ifdef __cplusplus\n#define @_RESTRICT __restrict\n#else\n#define @_RESTRICT restrict\n#endif\n"
    yield f"typedef {_TYPES[model.architecture.dtype.name]} @_real;\n"
    for name, strings in names.items():
        yield f"const char *const @_{name} = {_initializer(strings, 1)}"
    yield from _constants(model)
    yield from _functions(model)
    yield "#endif\n"


def write(model: Model, path: FilePath, name: object, input_dtype: Any) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name)):
        raise ValueError(mismatch("name", "ASCII letters, digits and underscores, from a letter on", name))
    with model.reading():
        model.require_finite_parameters()
        source = "\n".join(_source(model, input_type(model, input_dtype)))
    # With a checksum in the include guards, a second network of the same name is an error, not skipped.
    source = source.replace("@@", f"{zlib.crc32(source.encode()):08X}")
    # `_string` has escaped both marks in the user's names.
    source = source.replace("@", name).replace("$", "f" if model.architecture.dtype == np.float32 else "")
    write_atomically(path, source.encode("ascii"))
