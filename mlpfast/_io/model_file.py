"""Model files: safetensors with a format version and a checksum. docs/file-format.md is the specification."""

import contextlib
import errno
import json
import os
import reprlib
import stat
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from zlib_ng.zlib_ng import crc32  # zlib's checksum, several times faster

from .._checks import Array, mismatch
from .entries import StateError

type FilePath = str | os.PathLike[str]

FORMAT_VERSION = 2
_METADATA_KEY = "mlpfast"
_CHECKSUM = "mlpfast.crc32"
_TENSOR_TYPES = {"BOOL", "F16", "F32", "F64", *(f"{sign}{bits}" for sign in "IU" for bits in (8, 16, 32, 64))}
_KINDS = {
    "mlp": "a network, which mlpfast.MLP.load opens",
    "tabular_classifier": "a tabular classifier, which mlpfast.tabular.TabularClassifier.load opens",
    "tabular_regressor": "a tabular regressor, which mlpfast.tabular.TabularRegressor.load opens",
}
_FOREIGN_STARTS = {
    b"PK\x03\x04": "a zip archive, as torch.save and Keras write; see MLP.from_torch and MLP.from_onnx",
    b"\x80": "a pickle, which could run code",
    b"\x08": "ONNX, which MLP.from_onnx opens",
    b"\x1f\x8b": "a gzip archive; unpack it first",
    b"version h": "a Git LFS pointer; run `git lfs pull`",
}


def path_text(path: FilePath) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(mismatch("path", "a file's name or Path", path))
    return os.path.expanduser(os.fsdecode(path))


def write_atomically(path: FilePath, content: bytes) -> None:
    """After a kill or a full disk, the file is either the old one or the whole new one."""
    name = path_text(path)
    try:
        if name.endswith(os.sep) or (os.path.exists(name) and not os.path.isfile(name)):
            with open(name, "wb") as stream:  # a pipe or a device must not be replaced
                stream.write(content)
        else:
            _replace(os.path.realpath(name), content)
    except OSError as error:
        raise OSError(error.errno, error.strerror, name) from None


def _replace(target: str, content: bytes) -> None:
    exists = os.path.exists(target)
    if exists and not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    draft = os.path.join(os.path.dirname(target), f".mlpfast-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            if exists:
                os.chmod(draft, stat.S_IMODE(os.stat(target).st_mode))
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise


def _checksum(description: str, arrays: Mapping[str, Array]) -> int:
    checksum = crc32(description.encode())
    for name, values in sorted(arrays.items()):
        label = " ".join([name, values.dtype.str[1:], *map(str, values.shape)])
        checksum = crc32(values.data, crc32(f"\n{label}\n".encode(), checksum))
    return checksum


def write_model_file(
    path: FilePath, kind: str, header: Mapping[str, Any], arrays: Mapping[str, Array]
) -> None:
    """`header` is strict JSON, so NaN belongs in `arrays`, which hold booleans, integers or floats."""
    # One metadata entry, because safetensors orders several differently from save to save.
    description = json.dumps(
        {"version": FORMAT_VERSION, "kind": kind, "header": header}, allow_nan=False, separators=(",", ":")
    )
    # safetensors scrambles arrays that are not contiguous.
    tensors = {
        name: np.asarray(values, values.dtype.newbyteorder("<"), order="C") for name, values in arrays.items()
    }
    tensors[_CHECKSUM] = np.array([_checksum(description, tensors)], "<u4")
    write_atomically(path, safetensors.numpy.save(tensors, {_METADATA_KEY: description}))


def require_known_version(name: str, version: object) -> None:
    if type(version) is not int or version < 1:
        raise ValueError(f"{name} is damaged: its format version is {reprlib.repr(version)}")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{name} has format version {version}, but this mlpfast reads up to {FORMAT_VERSION}: "
            "a newer release wrote it, so upgrade mlpfast"
        )


def _require_safetensors(name: str) -> None:
    """Say what the file is, where safetensors would only call its header too large."""
    with open(name, "rb") as file:
        start, size = file.read(9), os.fstat(file.fileno()).st_size
    if start[8:] == b"{":
        if (claimed := 8 + int.from_bytes(start[:8], "little")) > size:
            raise ValueError(
                f"{name} is truncated or damaged: its header claims {claimed:,} bytes, but it has {size:,}"
            )
        return
    if len(start) < 9:
        raise ValueError(f"{name} is empty or truncated: it has {len(start)} bytes")
    guesses = [
        f"; it looks like {what}" for magic, what in _FOREIGN_STARTS.items() if start.startswith(magic)
    ]
    raise ValueError(f"{name} is not an mlpfast model file, or its start is damaged{''.join(guesses)}")


def _envelope(name: str, description: str) -> dict[str, Any]:
    try:
        envelope = json.loads(description)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{name} is damaged: its description is not JSON ({error})") from None
    if not isinstance(envelope, dict):
        raise ValueError(f"{name} is damaged: its description is not a JSON object")
    require_known_version(name, envelope.get("version"))
    if not (isinstance(envelope.get("kind"), str) and isinstance(envelope.get("header"), dict)):
        raise ValueError(f"{name} is damaged: its description lacks a kind or a header")
    if unknown := envelope.keys() - {"version", "kind", "header"}:
        raise ValueError(f"{name} is damaged: {reprlib.repr(sorted(unknown))} is unknown in its description")
    return envelope


def _tensor(name: str, file: Any, key: str) -> Array:
    if (tensor_type := file.get_slice(key).get_dtype()) not in _TENSOR_TYPES:
        raise ValueError(f"{name} is damaged: the tensor {reprlib.repr(key)} has the type {tensor_type}")
    try:
        return np.asarray(file.get_tensor(key))
    except ValueError as error:
        raise ValueError(f"{name} is damaged: the tensor {reprlib.repr(key)} has no valid shape") from error


def read_model_file(path: FilePath, kind: str) -> tuple[int, dict[str, Any], dict[str, Array]]:
    """The version, header and arrays. The checksum finds accidents; the caller still checks the values."""
    name = path_text(path)
    _require_safetensors(name)
    try:
        with safetensors.safe_open(name, "np") as file:
            description = (file.metadata() or {}).get(_METADATA_KEY)
            if description is None:
                raise ValueError(
                    f"{name} is not an mlpfast model file: it is safetensors without mlpfast's description. "
                    "MLP.from_weights takes plain matrices"
                )
            envelope = _envelope(name, description)
            arrays = {key: _tensor(name, file, key) for key in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"{name} is truncated or damaged: {str(error)[:300]}") from None
    if not np.array_equal(arrays.pop(_CHECKSUM, ()), [_checksum(description, arrays)]):
        raise ValueError(f"{name} is damaged: its checksum does not match its contents")
    if (found := envelope["kind"]) != kind:
        held = _KINDS.get(found, f"a model of the kind {reprlib.repr(found)}")
        raise ValueError(f"{name} holds {held}; the kind {kind!r} was asked for")
    return envelope["version"], envelope["header"], arrays


def load_model_file[Loaded](
    path: FilePath, kind: str, build: Callable[..., Loaded], *arguments: object
) -> Loaded:
    """`build(version, header, arrays, *arguments)`, whose complaints about the state then name the file."""
    try:
        return build(*read_model_file(path, kind), *arguments)
    except StateError as error:
        raise ValueError(f"{path_text(path)} is damaged: {error}") from None
