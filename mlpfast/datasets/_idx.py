"""Reading IDX files, none of whose claims is trusted."""

import gzip
import hashlib
import math
import struct
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._catalog import FILE_NAMES

Split = tuple[NDArray[np.float32], NDArray[np.int64]]
Splits = tuple[Split, Split]

MAX_VALUES = 2**30
# MNIST expands 5-fold and a gzip bomb 1,000-fold. Small files are exempt: they can do no harm.
MAX_EXPANSION = 100
ALWAYS_ALLOWED_VALUES = 2**26

_CHUNK_BYTES = 2**18
_GZIP_MAGIC = b"\x1f\x8b"
_UNSIGNED_BYTES_MAGIC = b"\x00\x00\x08"
_CONTENT_BY_RANK = {1: "labels", 3: "images"}


class IdxFile:
    """An IDX file of unsigned bytes, gzipped or not, in the role of `name`. Creating it checks the header."""

    def __init__(self, path: Path, name: str) -> None:
        self.path = path
        self.name = name
        rank = 3 if "images" in name else 1
        with self._open() as stream:
            self._header = stream.read(4 + 4 * rank)
        self.shape = self._parse_header(rank)
        self._size = math.prod(self.shape)
        self._check_size()

    def chunks(self) -> Iterator[bytes]:
        """The decompressed file piece by piece, the header first. Reads no further than the header claims."""
        with self._open() as stream:
            yield stream.read(len(self._header))
            for start in range(0, self._size, _CHUNK_BYTES):
                wanted = min(_CHUNK_BYTES, self._size - start)
                chunk = stream.read(wanted)
                if len(chunk) < wanted:
                    raise ValueError(
                        f"{self.path} is truncated: it holds {start + len(chunk):,} "
                        f"of the {self._size:,} values that its header claims"
                    )
                yield chunk
            # Reaching the end is also what makes gzip check its CRC.
            if stream.read(1):
                raise ValueError(f"{self.path} holds more than the {self._size:,} values its header claims")

    def read(self, dtype: type[np.generic]) -> tuple[NDArray[Any], str]:
        """The values as a flat array, and the decompressed file's SHA-256."""
        values = np.empty(self._size, dtype)
        chunks = self.chunks()
        digest = hashlib.sha256(next(chunks))
        start = 0
        for chunk in chunks:
            digest.update(chunk)
            values[start : start + len(chunk)] = np.frombuffer(chunk, np.uint8)
            start += len(chunk)
        return values, digest.hexdigest()

    @contextmanager
    def _open(self) -> Iterator[BufferedIOBase]:
        with self.path.open("rb") as file:
            # Browsers unpack a download and keep its .gz name, so the name says nothing.
            gzipped = file.peek(2).startswith(_GZIP_MAGIC)
            try:
                yield gzip.GzipFile(fileobj=file) if gzipped else file
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                raise ValueError(f"{self.path} is truncated or damaged: {error}") from error

    def _parse_header(self, rank: int) -> tuple[int, ...]:
        header = self._header
        if len(header) < 4 or not header.startswith(_UNSIGNED_BYTES_MAGIC):
            raise ValueError(f"{self.path} is not an IDX file of unsigned bytes: it starts with {header!r}")
        if header[3] != rank:
            found = _CONTENT_BY_RANK.get(header[3], f"an array of {header[3]} dimensions")
            raise ValueError(f"{self.path} holds {found}, but its name promises {_CONTENT_BY_RANK[rank]}")
        if len(header) < 4 + 4 * rank:
            raise ValueError(f"{self.path} is truncated: it ends inside its header")
        return struct.unpack(f">{rank}I", header[4:])

    def _check_size(self) -> None:
        claim = f"{self.path} claims {' x '.join(f'{length:,}' for length in self.shape)} values"
        if self._size == 0:
            raise ValueError(f"{claim}: it is empty")
        if self._size > MAX_VALUES:
            raise ValueError(f"{claim}, over the limit of {MAX_VALUES:,} a file")
        stored = self.path.stat().st_size
        if self._size > max(ALWAYS_ALLOWED_VALUES, MAX_EXPANSION * stored):
            raise ValueError(f"{claim} in {stored:,} bytes, over the limit of {MAX_EXPANSION} values a byte")


def read_splits(
    files: Mapping[str, Path], verify: Callable[[str, Path, int, str], None] | None = None
) -> Splits:
    """Read the files of FILE_NAMES, passing each one's name, path, item count and SHA-256 to `verify`."""
    train_images, train_labels, test_images, test_labels = (IdxFile(files[name], name) for name in FILE_NAMES)
    for images, labels in ((train_images, train_labels), (test_images, test_labels)):
        if images.shape[0] != labels.shape[0]:
            raise ValueError(
                f"{images.path} holds {images.shape[0]:,} images, "
                f"but {labels.path} holds {labels.shape[0]:,} labels"
            )
    if train_images.shape[1:] != test_images.shape[1:]:
        raise ValueError(
            f"{train_images.path} holds images of shape {train_images.shape[1:]}, "
            f"but {test_images.path} of shape {test_images.shape[1:]}"
        )

    def read(file: IdxFile, dtype: type[np.generic]) -> NDArray[Any]:
        values, digest = file.read(dtype)
        if verify:
            verify(file.name, file.path, file.shape[0], digest)
        return values

    def read_split(images: IdxFile, labels: IdxFile) -> Split:
        y = read(labels, np.int64)
        X = read(images, np.float32).reshape(len(y), -1)
        X /= 255
        return X, y

    return read_split(train_images, train_labels), read_split(test_images, test_labels)
