"""Rebuild the MNIST sample that ships in the package: python tools/make_mnist_sample.py [MNIST_FOLDER]."""

import argparse
import gzip
import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mlpfast.datasets import load_mnist

# With the test digits, the most hundreds of training digits that fit in 1 MiB.
TRAINING_DIGITS = 5_500
TEST_DIGITS = 1_000
SAMPLE_FOLDER = Path(__file__).resolve().parents[1] / "mlpfast" / "datasets" / "mnist_sample"


def write_idx(path: Path, values: NDArray[np.uint8]) -> None:
    header = struct.pack(f">4B{values.ndim}I", 0, 0, 8, values.ndim, *values.shape)
    # gzip rather than xz or bzip2, which some Python builds lack. A fixed time keeps the bytes repeatable.
    path.write_bytes(gzip.compress(header + values.tobytes(), mtime=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="where full MNIST is (default: as load_mnist finds it)")
    train, test = load_mnist(parser.parse_args().folder)
    for prefix, (X, y), count in (("train", train, TRAINING_DIGITS), ("t10k", test, TEST_DIGITS)):
        images = np.rint(X[:count] * 255).astype(np.uint8).reshape(count, 28, 28)
        write_idx(SAMPLE_FOLDER / f"{prefix}-images-idx3-ubyte.gz", images)
        write_idx(SAMPLE_FOLDER / f"{prefix}-labels-idx1-ubyte.gz", y[:count].astype(np.uint8))
    print(f"{sum(path.stat().st_size for path in SAMPLE_FOLDER.glob('*.gz')):,} bytes in {SAMPLE_FOLDER}")


if __name__ == "__main__":
    main()
