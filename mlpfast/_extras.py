"""The errors for an optional package that is missing or too old."""

import contextlib
import re
from collections.abc import Iterator

# For each extra, the modules that it brings and their packages.
_EXTRAS = {
    "images": {"PIL": "Pillow", "scipy": "SciPy"},
    "onnx": {"onnx": "onnx"},
    "plot": {"matplotlib": "matplotlib"},
    "sklearn": {"sklearn": "scikit-learn"},
    "tabular": {
        "sklearn": "scikit-learn",
        "dateutil": "python-dateutil",
        "clevercsv": "CleverCSV",
        "pyarrow": "pyarrow",
        "python_calamine": "python-calamine",
    },
    "torch": {"torch": "PyTorch"},
}


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around the import of an optional package."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = _EXTRAS[extra].get((error.name or "").partition(".")[0])
        if package is None:
            raise
        raise ModuleNotFoundError(
            f'this needs {package}, which comes with the "{extra}" extra: run `pip install ".[{extra}]"` in '
            "mlpfast's checkout",
            name=error.name,
        ) from error


def require_recent_sklearn(version: str) -> None:
    """An older one may be installed without our extra, and lacks parts that the estimators use."""
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < (1, 10):
        raise ImportError(
            f"this needs scikit-learn 1.10 or later, got {version}: run `pip install -U scikit-learn`"
        )
