"""The one error for an optional package that is not installed."""

import contextlib
from collections.abc import Iterator

# For each extra, the module that it brings and that module's package.
_EXTRAS = {
    "images": ("PIL", "Pillow"),
    "onnx": ("onnx", "onnx"),
    "plot": ("matplotlib", "matplotlib"),
    "sklearn": ("sklearn", "scikit-learn"),
    "tabular": ("sklearn", "scikit-learn"),
    "torch": ("torch", "PyTorch"),
}


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around the import of an optional package."""
    module, package = _EXTRAS[extra]
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != module:
            raise
        raise ModuleNotFoundError(
            f'this needs {package}, which comes with the "{extra}" extra: run `pip install ".[{extra}]"` in '
            "mlpfast's checkout",
            name=error.name,
        ) from error
