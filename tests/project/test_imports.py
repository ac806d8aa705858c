"""The package's parts use each other only through their `__init__`, and in no cycle."""

import ast
import graphlib
from importlib.util import resolve_name
from pathlib import Path

import mlpfast

ROOT = Path(mlpfast.__file__).parent
MODULES = {".".join(path.relative_to(ROOT.parent).with_suffix("").parts): path for path in ROOT.rglob("*.py")}


def imports(module):
    """The source of each `from ... import` of mlpfast's own modules."""
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            for alias in node.names if source.split(".")[0] == "mlpfast" else ():
                # A part is named either way: `from . import _engine`, or `from ._engine import info`.
                named = f"{source}.{alias.name}"
                is_part = source == "mlpfast" and {named, f"{named}.__init__"} & MODULES.keys()
                yield named if is_part else source


def part(module):
    return ".".join(module.removesuffix(".__init__").split(".")[:2])


def test_no_part_imports_from_inside_another():
    pairs = [(module, source) for module in MODULES for source in imports(module)]
    assert len(pairs) > 100
    assert [(m, source) for m, source in pairs if part(source) not in (part(m), source)] == []


def test_parts_form_no_cycle():
    graph = {}
    for module in MODULES:
        graph.setdefault(part(module), set()).update(set(map(part, imports(module))) - {part(module)})
    order = list(graphlib.TopologicalSorter(graph).static_order())
    assert order.index("mlpfast._data") < order.index("mlpfast._model") < order.index("mlpfast._training")
