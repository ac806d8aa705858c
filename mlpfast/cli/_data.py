"""The data that a command is given: a named set, a folder of IDX files, or NumPy files."""

import argparse
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError

import numpy as np

from mlpfast import MLP, _checks, datasets
from mlpfast._checks import Array
from mlpfast._data import Scaling
from mlpfast._inspection import image_shape_of
from mlpfast.layers import Scale

Pair = tuple[Array, Array]

HELP = "sample (part of MNIST, needs no network), mnist, fashion-mnist, a folder of IDX files, or an .npz"
MOST_NPZ_BYTES = 2**33
NAMED: dict[str, tuple[str, Callable[[], datasets.Splits]]] = {
    "sample": ("a small sample of MNIST; '--data mnist' uses all of it", datasets.load_mnist_sample),
    "mnist": ("MNIST", datasets.load_mnist),
    "fashion-mnist": ("Fashion-MNIST", datasets.load_fashion_mnist),
}
_DAMAGE = (ValueError, OSError, EOFError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error)
_TRAIN_NAMES = (("x", "y"), ("x_train", "y_train"), ("train_x", "train_y"))
_TEST_NAMES = (("x_test", "y_test"), ("test_x", "test_y"))


@dataclass
class Data:
    train: Pair | None
    test: Pair | None
    unit_pixels: bool = False  # whether X is known to hold pixels in [0, 1]


def named(data: str) -> tuple[str, Callable[[], datasets.Splits]] | None:
    return NAMED.get(data.lower().replace("_", "-"))


def load(data: str) -> Data:
    path = Path(data).expanduser()
    shape: tuple[int, ...]
    if known := named(data):
        splits, shape = known[1](), (28, 28)
    elif path.is_dir():
        splits, shape = datasets.load_idx_folder(path), datasets.image_shape(path)
    elif path.exists():
        return _load_npz(path)
    else:
        raise ValueError(
            f"the data must be {', '.join(NAMED)}, or a folder or .npz that exists, got {data!r}"
        )
    # Fitting on images makes the model remember their shape.
    train, test = ((X.reshape(-1, *shape), y) for X, y in splits)
    return Data(train, test, unit_pixels=True)


def read_arrays(path: Path) -> dict[str, Array]:
    """An .npz's arrays by name; an .npy's one array under "X"."""
    with path.open("rb") as file:
        if not file.read(6).startswith((b"PK", np.lib.format.MAGIC_PREFIX)):
            raise ValueError(f"{path} is not a NumPy file; save the data with numpy.savez(path, X=X, y=y)")
        file.seek(0)
        try:
            content = np.load(file, allow_pickle=False)
            if isinstance(content, np.ndarray):
                return {"X": content}
            if (size := sum(member.file_size for member in content.zip.infolist())) > MOST_NPZ_BYTES:
                raise ValueError(f"it unpacks to {size:,} bytes, over the limit of {MOST_NPZ_BYTES:,}")
            return {name: np.asarray(content[name]) for name in content.files}
        except _DAMAGE as error:
            pickled = "it holds Python objects; save numbers, and labels as y.astype(str)"
            raise ValueError(f"cannot read {path}: {pickled if 'pickle' in str(error) else error}") from None


def _only(path: Path, arrays: dict[str, Array], *wanted: str) -> Array | None:
    """The array that has one of these names, in any case."""
    names = [name for name in arrays if name.lower() in wanted]
    if len(names) > 1:
        raise ValueError(f"{path} holds both {names[0]} and {names[1]}; keep one of them")
    return arrays[names[0]] if names else None


def _pair(path: Path, arrays: dict[str, Array], names: tuple[tuple[str, str], ...]) -> Pair | None:
    X, y = (_only(path, arrays, *spellings) for spellings in zip(*names, strict=True))
    if X is None and y is None:
        return None
    if X is None or y is None:
        raise _wrong_names(path, arrays)
    if not (X.ndim and y.ndim and len(X) == len(y) > 0):
        raise ValueError(f"{path} must have one target for each example, got shapes {X.shape} and {y.shape}")
    return X, y


def _wrong_names(path: Path, arrays: dict[str, Array]) -> ValueError:
    return ValueError(
        f"{path} must hold arrays named X and y, and may hold X_test and y_test; "
        f"it holds {', '.join(arrays) or 'none'}"
    )


def _load_npz(path: Path) -> Data:
    arrays = read_arrays(path)
    data = Data(_pair(path, arrays, _TRAIN_NAMES), _pair(path, arrays, _TEST_NAMES))
    if not (data.train or data.test):
        raise _wrong_names(path, arrays)
    return data


def read_examples(path: Path) -> Array:
    """The inputs in a NumPy file: its only array, else its test inputs, else X."""
    arrays = read_arrays(path)
    if len(arrays) == 1:
        return next(iter(arrays.values()))
    for names in (_TEST_NAMES, _TRAIN_NAMES):
        if (X := _only(path, arrays, *(name for name, _ in names))) is not None:
            return X
    raise ValueError(f"{path} must hold one array, or one named X; it holds {', '.join(arrays) or 'none'}")


# A model and its data must agree on what full ink is: 1 or 255, say.


def add_divide_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--divide", type=float, metavar="N", help="divide a NumPy file's inputs by N, such as 255 for bytes"
    )


def _scaling_of(net: MLP) -> Scaling | None:
    """A `Scale` as the first layer tells the inputs' units just as an input scaling does."""
    first = net.layers[0]
    if net.input_scaling or not isinstance(first, Scale) or np.min(first.factor) <= 0:
        return net.input_scaling
    factor = np.full(net.sizes[0], first.factor, np.float64)
    return Scaling(offset=-np.asarray(first.offset) / factor, scale=factor)


def pixels_for(net: MLP, pixels: Array) -> Array:
    """Pixels in [0, 1], in the units that the network was trained on."""
    scaling = _scaling_of(net)
    if scaling is None:
        return pixels
    if not scaling.offset.any() and np.ptp(scaling.scale) == 0:
        return np.asarray(pixels / np.float32(scaling.scale[0]))
    # Scaled column by column: only pixels in [0, 1] have every centre and spread within that range.
    if scaling.offset.min() >= 0 and scaling.offset.max() <= 1 <= scaling.scale.min():
        return pixels
    raise ValueError("the model's range of pixel values is unknown; give it a NumPy file in its own units")


def array_for(net: MLP, X: Array, divisor: float | None, source: object) -> Array:
    """A user's array as it is, unless told otherwise; but a mix-up of bytes and [0, 1] is not guessed at."""
    if X.dtype.kind not in "biuf":
        raise TypeError(f"{source} must hold real numbers as inputs, got {X.dtype}")
    if divisor is not None:
        return np.asarray(X / _checks.positive("--divide", divisor))
    scaling = _scaling_of(net)
    if scaling is None and image_shape_of(net) and 127 < X.max(initial=0) < np.inf:
        raise ValueError(
            f"{source} has pixels up to {X.max():g}, but the model does not scale its inputs; pass "
            "--divide 255 if it was trained on [0, 1], or --divide 1 to use them as they are"
        )
    wants_bytes = scaling is not None and not scaling.offset.any() and scaling.scale.max() < 1 / 127
    if wants_bytes and image_shape_of(net) and 0 < X.max(initial=0) <= 1:
        raise ValueError(
            f"{source} has pixels in [0, 1], but the model was trained on larger ones; save them in its "
            "range, such as X * 255, or pass --divide 1 to use them as they are"
        )
    return X


def load_for_scoring(net: MLP, source: str, divisor: float | None) -> tuple[str, Array, Array]:
    """The test part, or all there is: its name, X in the network's units, and y."""
    data = load(source)
    part, pair = ("test", data.test) if data.test else ("all", data.train)
    assert pair
    X, y = pair
    if data.unit_pixels and divisor is not None:
        raise ValueError(f"--divide is for NumPy files; the pixels of {source} are scaled to suit the model")
    return part, pixels_for(net, X) if data.unit_pixels else array_for(net, X, divisor, source), y
