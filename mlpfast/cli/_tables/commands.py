"""`train`, `evaluate`, `predict`, `inspect` and `export` for tabular models."""

import argparse
import contextlib
import itertools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from mlpfast._checks import Array
from mlpfast._text import format_table, printable
from mlpfast.tabular import TabularClassifier, TabularRegressor, classification_scores, regression_scores

from .. import _common, _output
from . import formats, scores, writer
from .reader import Block, TableFile, listed
from .target import Target

type Model = TabularClassifier | TabularRegressor


def _load(path: Path) -> Model:
    classifies = _common.model_kind(path) == "tabular_classifier"
    return (TabularClassifier if classifies else TabularRegressor).load(path)


def _names(model: Model) -> list[str]:
    return list(map(str, model.columns_))


def _classes(model: Model) -> list[str]:
    """Empty for a regression."""
    return list(map(_common.as_text, getattr(model, "classes_", ())))


@contextlib.contextmanager
def _naming(place: object) -> Iterator[None]:
    """The estimators' errors, in the command line's terms."""
    try:
        yield
    except ValueError as error:
        message = str(error).replace("X's column", "the column")
        message = message.replace("give it a categorical dtype", "train with --categorical")
        raise ValueError(f"{place}: {message}") from None


def _describe(model: Model) -> tuple[dict[str, Any], list[str]]:
    """What a model is, for scripts and in words."""
    classes = _classes(model)
    facts = {
        "task": "classification" if classes else "regression",
        "classes": model.classes_.tolist() if classes else None,
        "columns": model.columns_,
        "scores": scores.for_json(model.oof_scores_),
    }
    lines = [f"Classes: {listed(classes)}"] if classes else []
    return facts, [*lines, "", format_table([("Column", "Read as"), *model.columns_.items()], 2), ""]


def _feature_places(file: TableFile, cells: pa.Table, left_out: list[int]) -> list[int]:
    for place, name in enumerate(file.names):
        if not name and any(formats.texts(cells[place])):
            file.notes.append(f"Left out column {place + 1}, which has no name")
    names = [name for place, name in enumerate(file.names) if name and place not in left_out]
    if not names:
        raise ValueError(f"{file.path} has no column to learn from, besides the target and any ignored")
    return file.places(names)


def train(args: argparse.Namespace) -> None:
    file = TableFile(_common.user_path(args.data), [args.target], args)
    (target_place,), ignored, categorical = map(
        file.places, ([args.target], args.ignore or [], args.categorical or [])
    )
    blocks = [block for block in file.blocks() if not block.is_total]
    cells, numbers = pa.concat_tables(b.cells for b in blocks), np.concatenate([b.numbers for b in blocks])
    target = Target(
        file, file.names[target_place], formats.texts(file.select(cells, [target_place])[0]), numbers
    )
    task, reason = (args.task, None) if args.task else target.guess_task()
    classifies = task == "classification"
    y = target.labels(any_spelling=bool(args.task)) if classifies else target.amounts()

    places = _feature_places(file, cells, [target_place, *ignored])
    columns = file.select(cells.take(target.rows), places).columns
    X = pa.table(
        {
            file.names[place]: column.dictionary_encode() if place in categorical else column
            for place, column in zip(places, columns, strict=True)
        }
    )
    settings = {name: getattr(args, name) for name in ("folds", "effort", "time_limit")}
    model = (TabularClassifier if classifies else TabularRegressor)(
        **{name: value for name, value in settings.items() if value is not None},
        n_jobs=args.threads,
        progress=sys.stderr.isatty() and not args.quiet,
        random_state=args.seed,
    )
    if not args.quiet:
        print(
            f"Training for {task} on {len(y):,} rows of {len(places):,} columns", file=sys.stderr, flush=True
        )
    with _naming(file.path):
        model.fit(X, y)
    _output.save(model.save, args.output, args.force)

    facts, description = _describe(model)
    baseline = scores.baseline(y, classifies)
    facts |= {"target": target.name, "rows": len(y), "baseline": scores.for_json(baseline)}
    why = f", as it holds {reason} (--task overrides this)" if reason else ""
    lines = [
        *map(printable, file.notes),
        f"Task: {task} of {target.name!r}{why}",
        f"Rows: {len(y):,}",
        *description,
        scores.table({"Out of fold": model.oof_scores_, "Baseline": baseline}),
        f"\nSaved {printable(args.output)}",
    ]
    _common.report(args, {"model": str(args.output), **facts, "notes": file.notes}, lines)


def _inputs(model: Model, file: TableFile, places: list[int], block: Block) -> pa.Table:
    readings = zip(places, model.columns_.values(), strict=True)
    had_commas = {place for place, reading in readings if "decimal comma" in reading}
    return file.select(block.cells, places, had_commas).rename_columns(_names(model))


def _outputs(model: Model, file: TableFile, places: list[int], block: Block) -> Array:
    """Probabilities, or values."""
    X = _inputs(model, file, places, block)
    with _naming(f"{file.path}, rows {block.numbers[0]} to {block.numbers[-1]}"):
        return np.asarray(model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X))


def _only_other_column(file: TableFile, places: list[int]) -> str:
    """A model does not keep its target's name."""
    others = [name for place, name in enumerate(file.names) if name and place not in places]
    if not others:
        raise ValueError(f"{file.path} has no target to score against: the model reads all its columns")
    if len(others) > 1:
        raise ValueError(f"pass --target to say which column of {file.path} is the target: {listed(others)}")
    return others[0]


def _labelled(
    model: Model, args: argparse.Namespace, take: Callable[[Model, TableFile, list[int], Block], Any]
) -> tuple[TableFile, Target, Array, list[Any]]:
    """The file, its target, the class indices or amounts in that, and what `take` makes of each block."""
    file = TableFile(_common.user_path(args.data), _names(model), args)
    places, classes = file.places(_names(model)), _classes(model)
    (place,) = file.places([args.target or _only_other_column(file, places)])
    cells, numbers, parts = [], [], []
    for block in file.blocks():
        if not block.is_total:
            cells += formats.texts(file.select(block.cells, [place])[0])
            numbers.append(block.numbers)
            parts.append(take(model, file, places, block))
    target = Target(file, file.names[place], cells, np.concatenate(numbers), classes)
    return file, target, target.indices(classes) if classes else target.amounts(), parts


def evaluate(args: argparse.Namespace) -> None:
    model = _load(args.model)
    file, target, y, parts = _labelled(model, args, _outputs)
    classes = _classes(model)
    measured = (classification_scores if classes else regression_scores)(
        y, np.concatenate(parts)[target.rows]
    )
    baseline = scores.baseline(y, bool(classes))
    facts = {"scores": scores.for_json(measured), "baseline": scores.for_json(baseline), "notes": file.notes}
    lines = [
        f"Target: {target.name!r}",
        f"Rows: {len(y):,}",
        "",
        scores.table({"Model": measured, "Baseline": baseline}),
    ]
    _common.report(
        args, {"target": target.name, "rows": len(y), **facts}, [*map(printable, file.notes), *lines]
    )


def _added_names(model: Model, file: TableFile) -> list[str]:
    """Numbered if the file has them already, as one that was scored before does."""
    names = ["prediction", *(f"probability_{label}" for label in _classes(model))]
    endings = itertools.chain([""], (f"_{number}" for number in itertools.count(2)))
    taken = {name.lower() for name in file.names}
    ending = next(end for end in endings if taken.isdisjoint(name.lower() + end for name in names))
    return [name + ending for name in names]


def _added_columns(model: Model, outputs: Array) -> list[pa.Array]:
    if outputs.ndim == 1:
        return [pa.array(outputs)]
    labels = pa.array(model.classes_ if model.classes_.dtype.kind in "biuf" else _classes(model))
    return [labels.take(outputs.argmax(axis=1)), *map(pa.array, outputs.T.astype(np.float32))]


def predict(args: argparse.Namespace) -> None:
    path, output = args.files[0], args.output
    if len(args.files) > 1:
        raise ValueError("a tabular model takes one file at a time; name the file to write with -o")
    if output:
        if output.suffix.lower() not in writer.SUFFIXES:
            raise ValueError(f"the output's name must end in .csv, .tsv or .parquet, got {output}")
        _output.check(output, args.force, args.model, path)
    elif args.json:
        raise ValueError("--json needs -o FILE for the rows")
    model = _load(args.model)
    file = TableFile(path, _names(model), args)
    places, names, rows = file.places(_names(model)), _added_names(model, file), 0

    def blocks() -> writer.Blocks:
        nonlocal rows
        added: list[pa.Array] = []
        for block in file.blocks():
            if block.is_total:
                added = [pa.nulls(1, column.type) for column in added]
            else:
                added = _added_columns(model, _outputs(model, file, places, block))
                rows += len(block.cells)
            yield block.cells, pa.Table.from_arrays(added, names)

    if not output:
        writer.write_text(sys.stdout, file.dialect.separator, file, blocks())
        for note in file.notes:
            print(printable(note), file=sys.stderr)
        return
    _output.write_whole(
        lambda draft: writer.write(draft, output.suffix.lower(), file, blocks()), output, args.force
    )
    facts = {"file": str(output), "rows": rows, "added": names, "notes": file.notes}
    lines = [*file.notes, f"Wrote {rows:,} rows to {output}, with {listed(names)}"]
    _common.report(args, facts, list(map(printable, lines)))


def _draw(args: argparse.Namespace, model: Model) -> list[Path]:
    from mlpfast import plot

    drawings: dict[str, Callable[[], Any]] = {}
    if hasattr(model, "feature_importances_"):
        drawings["importances"] = lambda: plot.importances(model)
    if args.data:
        _, target, y, parts = _labelled(model, args, _inputs)
        X = pa.concat_tables(parts).take(target.rows)
        if hasattr(model, "classes_"):
            known = y < len(model.classes_)
            X, y = X.filter(known), model.classes_[y[known]]
        drawings["reasons"] = lambda: plot.reasons(model, X[:1])
        drawings["calibration"] = lambda: plot.calibration(model, X, y)
    if not drawings:
        raise ValueError(
            f"{args.model} is from release 0.1.0 and has no importances, so --plots needs --data"
        )
    with _naming(args.data or args.model):
        return _output.save_plots(drawings, args.plots, args.model, args.data)


def inspect(args: argparse.Namespace) -> None:
    model = _load(_common.user_path(args.model))
    facts, description = _describe(model)
    plots = _draw(args, model) if args.plots else []
    lines = [f"Task: {facts['task']}", *description, scores.table({"Out of fold": model.oof_scores_})]
    _common.report(
        args,
        facts | {"plots": list(map(str, plots))},
        [*lines, *(f"Drew {printable(path)}" for path in plots)],
    )


def export(args: argparse.Namespace, kind: str) -> None:
    model = _load(args.model)
    _output.write(model.to_onnx if kind == "onnx" else model.to_c, args.file, args.force)
