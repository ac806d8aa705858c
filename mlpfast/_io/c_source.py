"""The parts of an exported file, which is C99 and C++, needs only standard headers and allocates nothing.

In the templates, `@` stands for the prefix of every name, `@@` for the file's checksum, and `$` for the
suffix of a float function.
"""

import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from .._checks import Array, mismatch
from .._ops import Op
from .._version import __version__
from .exports import activation_numbers
from .model_file import FilePath, write_atomically

type Steps = Sequence[tuple[Op, dict[str, Array]]]

TYPES = {
    "float32": "float",
    "float64": "double",
    "int8": "signed char",
    "uint16": "unsigned short",
    "int32": "int32_t",
    "int64": "int64_t",
}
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
_DENSE = """\
/* z = a W + b, with one row of W for each input, so that the inner loop vectorises. */
static void @_dense(@_real *@_RESTRICT z, const @_real *@_RESTRICT a, const @_real *w,
                    const @_real *b, long inputs, long outputs) {
    for (long j = 0; j < outputs; j++) z[j] = b[j];
    for (long i = 0; i < inputs; i++, w += outputs)
        if (a[i] != 0)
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


def string(name: object) -> str:
    """A UTF-8 literal with all but harmless characters in octal: no early end, no trigraph."""
    try:
        data = str(name).encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise ValueError(f"the name {name!r} is not valid Unicode, so C cannot hold it") from None
    if 0 in data:
        raise ValueError(f"the name {name!r} has a NUL character, which would end a C string")
    return '"' + re.sub(rb"[^\w .+-]", lambda match: b"\\%03o" % match[0][0], data).decode() + '"'


def initializer(items: list[str], per_line: int) -> str:
    lines = (", ".join(items[first : first + per_line]) for first in range(0, len(items), per_line))
    return "{\n    " + ",\n    ".join(lines) + "\n};\n"


def _literals(values: Array) -> list[str]:
    """With enough digits to give the same bits."""
    form = {"float32": "{:.8e}f", "float64": "{:.16e}"}.get(values.dtype.name, "{}")
    return list(map(form.format, values.ravel().tolist()))


def identifier(name: str) -> str:
    return "@_" + name.replace(".", "_")


def constant(name: str, values: Array) -> str:
    declaration = f"static const {TYPES[values.dtype.name]} {identifier(name)}[{values.size}]"
    return f"{declaration} = {initializer(_literals(values), 24 // values.itemsize)}"


def _plan_buffers(ops: list[Op]) -> tuple[list[str], dict[str, int]]:
    """Each tensor's buffer, and the buffers' lengths. One is free again after the last op that reads it."""
    last_reader = {tensor: op for op in ops for tensor in (op.source, op.skip)}
    places: list[str] = []
    lengths: dict[str, int] = {}
    tenants: dict[str, int] = {}
    for op in ops:  # each reads the tensor that the op before it wrote
        free = (name for name, tensor in tenants.items() if last_reader[tensor].source < op.source - 1)
        place = next(free, f"a{len(tenants)}")
        tenants[place], lengths[place] = op.source, max(lengths.get(place, 0), op.inputs)
        places.append(place)
    return [*places, "logits"], lengths


def _helper(op: Op, constants: dict[str, Array]) -> str:
    types = {values.dtype.name for values in constants.values()}
    return op.kind + "_int8" * ("int8" in types) + "_bfloat16" * ("uint16" in types)


def _statements(op: Op, constants: dict[str, Array], places: list[str], real: np.dtype[Any]) -> Iterator[str]:
    (old, new), arrays = places[op.source : op.source + 2], list(map(identifier, constants))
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


def helpers(steps: Steps) -> list[str]:
    """The functions that these ops call."""
    used = {_helper(*each) for each in steps}
    return [helper for name, helper in _HELPERS.items() if name in used]


def forward_pass(steps: Steps, real: np.dtype[Any], value: str) -> Iterator[str]:
    """Statements that fill `logits`, where `value` is the expression for input `i`."""
    places, lengths = _plan_buffers([op for op, _ in steps])
    yield f"    @_real {', '.join(f'{name}[{length}]' for name, length in lengths.items())};"
    yield f"    for (long i = 0; i < {steps[0][0].inputs}; i++) {places[0]}[i] = (@_real){value};"
    for op, arrays in steps:
        yield from (f"    {line}" for line in _statements(op, arrays, places, real))


def source(
    subject: str,
    real: np.dtype[Any],
    names: dict[str, Any],
    declarations: Iterable[str],
    definitions: Iterable[str],
) -> Iterator[str]:
    """`names` are arrays of the user's text, such as the classes, by their declarators. They may be None."""
    strings = {name: list(map(string, values)) for name, values in names.items() if values}
    yield f"/* {subject}, from mlpfast {__version__}."
    yield " * Compile it as C99 or C++ and link with -lm. Several threads may call its functions at once."
    yield " * To use this file as its own header, define @_DECLARATIONS_ONLY before including it. */"
    yield "#ifndef @_DECLARED_@@\n#define @_DECLARED_@@"
    yield '#ifdef __cplusplus\nextern "C" {\n#endif\n'
    yield from declarations
    yield from (f"extern const char *const @_{name}; /* UTF-8 */" for name in strings)
    yield "\n#ifdef __cplusplus\n}\n#endif\n#endif\n"
    yield "#if !defined(@_DECLARATIONS_ONLY) && !defined(@_DEFINED_@@)\n#define @_DEFINED_@@"
    yield "#include <math.h>\n"
    yield "#ifdef __cplusplus\n#define @_RESTRICT __restrict\n#else\n#define @_RESTRICT restrict\n#endif\n"
    yield f"typedef {TYPES[real.name]} @_real;\n"
    yield from (f"const char *const @_{name} = {initializer(items, 1)}" for name, items in strings.items())
    yield from definitions
    yield "#endif\n"


def write(path: FilePath, name: object, real: np.dtype[Any], lines: Iterable[str]) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name)):
        raise ValueError(mismatch("name", "ASCII letters, digits and underscores, from a letter on", name))
    text = "\n".join(lines)
    # With a checksum in the include guards, a second model of the same name is an error, not skipped.
    text = text.replace("@@", f"{zlib.crc32(text.encode()):08X}")
    # `string` has escaped both marks in the user's names.
    write_atomically(
        path, text.replace("@", name).replace("$", "f" if real == np.float32 else "").encode("ascii")
    )
