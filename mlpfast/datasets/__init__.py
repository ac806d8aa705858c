"""MNIST and data sets in its format.

Every loader returns ``(X, y), (X_test, y_test)``: X is float32 in [0, 1] with one flattened image a row,
and y is int64.
"""

import os
from pathlib import Path

from . import _catalog, _download, _folders
from ._idx import IdxFile, Splits, read_splits

__all__ = ["Splits", "load_fashion_mnist", "load_idx_folder", "load_mnist", "load_mnist_sample"]


def load_mnist(path: str | os.PathLike[str] | None = None) -> Splits:
    """Load MNIST: 60,000 training and 10,000 test digits of 28 x 28 pixels.

    The files come from `path` if it is given, else from under the folder that ``MLPFAST_DATA`` names,
    else from the user's cache, into which they are downloaded once.
    """
    return _load(_catalog.MNIST, path)


def load_fashion_mnist(path: str | os.PathLike[str] | None = None) -> Splits:
    """Load Fashion-MNIST: ten kinds of clothing in MNIST's shapes, found as `load_mnist` finds its files."""
    return _load(_catalog.FASHION_MNIST, path)


def load_idx_folder(path: str | os.PathLike[str]) -> Splits:
    """Load any data set kept as four IDX files with MNIST's names, whatever its image size and classes."""
    return read_splits(_folders.files_of_any(_folders.existing_folder(path)))


def load_mnist_sample() -> Splits:
    """Load the part of MNIST that ships in the package: its first 5,500 training and 1,000 test digits."""
    return load_idx_folder(Path(__file__).with_name("mnist_sample"))


def local_folder(name: str) -> Path | None:
    """The folder under ``MLPFAST_DATA`` that holds "mnist" or "fashion-mnist", if there is one."""
    files = _folders.files_in_data_root(_catalog.MNIST if name == "mnist" else _catalog.FASHION_MNIST)
    return next(iter(files.values())).parent if files else None


def image_shape(folder: Path) -> tuple[int, ...]:
    """The shape of the images that `load_idx_folder` flattens."""
    name = _catalog.FILE_NAMES[0]
    return IdxFile(_folders.files_of_any(folder)[name], name).shape[1:]


def _load(dataset: _catalog.Dataset, path: str | os.PathLike[str] | None) -> Splits:
    if path is not None:
        files = _folders.files_of(dataset, _folders.existing_folder(path))
    else:
        files = _folders.files_in_data_root(dataset) or _download.cached_files(dataset)
    return read_splits(files, dataset.verify)
