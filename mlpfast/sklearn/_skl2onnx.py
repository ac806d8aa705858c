"""skl2onnx finds converters by exact class, has no entry point for more, and is slow to import."""

import copy
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ._classifier import MLPClassifier
from ._regressor import MLPRegressor


def _register() -> None:
    """Its converters for scikit-learn's classes read only attributes that ours have too."""
    from skl2onnx import update_registered_converter
    from skl2onnx.common._registration import get_converter, get_shape_calculator
    from skl2onnx.operator_converters import multilayer_perceptron

    for ours, convert in (
        (MLPClassifier, multilayer_perceptron.convert_sklearn_mlp_classifier),
        (MLPRegressor, multilayer_perceptron.convert_sklearn_mlp_regressor),
    ):
        theirs = f"Sklearn{ours.__name__}"
        update_registered_converter(
            ours,
            f"Mlpfast{ours.__name__}",
            get_shape_calculator(theirs),
            convert,
            options=get_converter(theirs).get_allowed_options(),
        )


class _RegisterAfterImport:
    """A finder for `sys.meta_path`, which leaves the finding to those behind it."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "skl2onnx":
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and (loader := spec.loader):

            def exec_module(module: ModuleType) -> None:
                loader.exec_module(module)
                _register()

            spec.loader = copy.copy(loader)  # one loader may serve many modules
            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def register_converters() -> None:
    if sys.modules.get("skl2onnx"):
        _register()
    else:
        sys.meta_path.insert(0, _RegisterAfterImport())
