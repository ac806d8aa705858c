"""A tabular model as one C file. `_io/c_source.py` says what the marks in its templates mean."""

from collections.abc import Iterator
from importlib import resources
from typing import Any

import numpy as np

from .. import _engine
from .._checks import Array
from .._io import FilePath, c_source, ops_with_arrays, plain_classes
from ._encoder import TableEncoder
from ._exports import Export
from ._fitted import FLOOR, Member
from ._layout import layout

_REAL = np.dtype(np.float32)
_CODE = """\
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *text;
    int32_t code;
} @_level;

typedef struct {
    const @_level *levels; /* in the order of strcmp; NULL for a number or a date */
    size_t count;
    int32_t unseen;
} @_column;

static int @_compare(const void *text, const void *level) {
    return strcmp((const char *)text, ((const @_level *)level)->text);
}

static double @_value(const @_column *column, @_cell cell) {
    if (!column->levels) return cell.number;
    const void *found =
        bsearch(cell.text ? cell.text : "", column->levels, column->count, sizeof(@_level), @_compare);
    return found ? ((const @_level *)found)->code : column->unseen;
}
"""
_OUTPUTS = {
    "identity": "static void @_output(double *z) { (void)z; }\n",
    "exp": "static void @_output(double *z) { z[0] = exp(z[0]); }\n",
    "softmax": """\
static void @_output(double *z) {
    double top = z[0], sum = 0;
    for (long j = 1; j < @_N_OUTPUTS; j++) top = fmax(top, z[j]);
    for (long j = 0; j < @_N_OUTPUTS; j++) sum += z[j] = exp(z[j] - top);
    for (long j = 0; j < @_N_OUTPUTS; j++) z[j] /= sum;
}
""",
}
_EMBED = """\
    float {bias}[{width}];
    memcpy({bias}, {bias}_alone, sizeof {bias});
    for (; entries < end; entries++)
        for (long j = 0; *entries < {n_sparse} && j < {width}; j++)
            {bias}[j] += {weight}[({n_dense} + *entries) * {width}L + j];"""
_PREDICT = """\
void @_predict(const @_cell *x, double *y) {{
    double values[@_N_INPUTS], features[{features}], z[@_N_OUTPUTS];
    float dense[{dense}] = {{0}}, logits[@_N_OUTPUTS];
    int32_t entries[{entries}];
    for (long i = 0; i < @_N_INPUTS; i++) values[i] = @_value(@_column_levels + i, x[i]);
    const int32_t *end = @_table_encode(&@_encoding, values, 1, features, dense, entries);
    for (long j = 0; j < @_N_OUTPUTS; j++) y[j] = 0;
    for (size_t m = 0; m < sizeof @_shares / sizeof *@_shares; m++) {{
        @_members[m](logits, dense, entries, end);
        for (long j = 0; j < @_N_OUTPUTS; j++) z[j] = (double)logits[j];
        @_output(z);
        for (long j = 0; j < @_N_OUTPUTS; j++) y[j] += @_shares[m] * z[j];
    }}
    for (long j = 0; j < @_N_OUTPUTS; j++) y[j] = {slope!r} * {logit} + @_offsets[j];
    @_output(y);{ending}
}}
"""
_CLASSIFY = """\
long @_classify(const @_cell *x) {
    double y[@_N_OUTPUTS];
    long best = 0;
    @_predict(x, y);
    for (long j = 1; j < @_N_OUTPUTS; j++)
        if (y[j] > y[best]) best = j;
    return best;
}
"""
_MEMBER_PARAMETERS = "float *logits, const float *x, const int32_t *entries, const int32_t *end"
_STRUCTS = {"features": "feature", "bins": "bin", "categories": "category"}


def _declarations(export: Export) -> Iterator[str]:
    yield f"#define @_N_INPUTS {len(export.encoder.columns)}"
    yield f"#define @_N_OUTPUTS {len(export.blend.calibration.offsets)}\n"
    yield "/* A number or a date's seconds since 1970, with NAN for a gap; or a category, with NULL. */"
    yield "typedef struct {\n    double number;\n    const char *text;\n} @_cell;\n"
    results = "the value" if export.classes is None else "@_N_OUTPUTS probabilities"
    yield f"/* Reads a cell for each of @_columns from x, and writes {results} to y. */"
    yield "void @_predict(const @_cell *x, double *y);"
    if export.classes is not None:
        yield "/* The index of the likeliest class. */\nlong @_classify(const @_cell *x);"


def _structs(kind: str, name: str, rows: list[Any]) -> str:
    items = ["{" + ", ".join(map(str, row)) + "}" for row in rows]
    return f"static const @_{kind} @_{name}[] = {c_source.initializer(items, 1)}"


def _encoding(encoder: TableEncoder) -> Iterator[str]:
    yield (
        resources.files(_engine).joinpath("table_row.h").read_text().partition("\n")[2].replace("mlp_", "@_")
    )
    fields = layout(encoder)
    arrays = {name: values for name, values in fields.items() if isinstance(values, np.ndarray)}
    for name, values in arrays.items():
        if values.size and name in _STRUCTS:
            yield _structs(f"table_{_STRUCTS[name]}", name, values.tolist())
        elif values.size:
            yield c_source.constant(name, values)
    numbers = [len(values) for name, values in arrays.items() if name != "level_features"]
    items = [*numbers, fields["first_bin"], fields["first_pair"]]
    items += [f"@_{name}" if values.size else 0 for name, values in arrays.items()]
    yield f"static const @_table_encoding @_encoding = {c_source.initializer(list(map(str, items)), 8)}"


def _levels(encoder: TableEncoder) -> Iterator[str]:
    yield _CODE
    columns: list[tuple[Any, int, int]] = []
    for place, column in enumerate(encoder.columns):
        codes = {} if column.form else column.spellings()
        texts = sorted(codes, key=lambda text: text.encode(errors="surrogateescape"))
        if codes:
            yield _structs(
                "level", f"levels_{place}", [(c_source.string(text), codes[text]) for text in texts]
            )
        columns.append((f"@_levels_{place}" if codes else 0, len(codes), len(column.levels)))
    yield _structs("column", "column_levels", columns)


def _member(place: int, member: Member, encoder: TableEncoder) -> Iterator[str]:
    """A row's embeddings join the first layer's bias."""
    steps = [
        (op, {f"members.{place}.{name}": values for name, values in arrays.items()})
        for op, arrays in ops_with_arrays(member.on_differences(encoder))
    ]
    first, (weight, bias) = steps[0]
    constants: dict[str, Array] = {name: values for _, arrays in steps for name, values in arrays.items()}
    steps[0] = first._replace(inputs=member.n_dense), steps[0][1]
    if member.n_sparse:
        constants[f"{bias}_alone"] = constants.pop(bias)
    yield from (c_source.constant(name, values.T) for name, values in constants.items())
    yield f"static void @_member_{place}({_MEMBER_PARAMETERS}) {{"
    names = {"weight": c_source.identifier(weight), "bias": c_source.identifier(bias)}
    sizes = {"width": first.outputs, "n_dense": member.n_dense, "n_sparse": member.n_sparse}
    yield _EMBED.format(**names, **sizes) if member.n_sparse else "    (void)entries, (void)end;"
    yield from c_source.forward_pass(steps, _REAL, "x[i]")
    yield "}\n"


def _definitions(export: Export) -> Iterator[str]:
    encoder, members, line = export.encoder, export.blend.members, export.blend.calibration
    yield from _encoding(encoder)
    yield from _levels(encoder)
    yield from c_source.helpers(list(ops_with_arrays(members[0].model)))
    for place, member in enumerate(members):
        yield from _member(place, member, encoder)
    functions = c_source.initializer([f"@_member_{place}" for place in range(len(members))], 4)
    yield f"static void (*const @_members[])({_MEMBER_PARAMETERS}) = {functions}"
    yield c_source.constant("shares", export.blend.shares)
    yield c_source.constant("offsets", line.offsets)
    yield _OUTPUTS[line.output]
    value = f"y[0] * {export.unit!r} + {export.offset!r}"
    value = value if np.isinf(export.floor) else f"fmax({value}, {export.floor!r})"
    yield _PREDICT.format(
        features=max(1, encoder.scalings.shape[1]),
        dense=encoder.widths[-1],
        entries=len(encoder.columns) + len(encoder.paired_columns),
        slope=line.slope,
        logit="y[j]" if line.output == "identity" else f"log(y[j] + {FLOOR!r})",
        ending=f"\n    y[0] = {value};" * (export.classes is None),
    )
    if export.classes is not None:
        yield _CLASSIFY


def write(export: Export, path: FilePath, name: object) -> None:
    names = {
        "classes[@_N_OUTPUTS]": plain_classes(export.classes),
        "columns[@_N_INPUTS]": export.encoder.names,
    }
    lines = c_source.source("A tabular model", _REAL, names, _declarations(export), _definitions(export))
    c_source.write(path, name, _REAL, lines)
