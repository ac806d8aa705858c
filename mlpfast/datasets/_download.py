"""The user's cache of downloaded data sets."""

import io
import sys
import tempfile
from pathlib import Path

from ._catalog import FILE_NAMES, Dataset
from ._folders import Files, find_file
from ._idx import IdxFile

MAX_DOWNLOAD_BYTES = 2**26
_TIMEOUT_SECONDS = 15


def cached_files(dataset: Dataset) -> Files:
    """The files of `dataset` in the cache, after downloading those that are missing or damaged."""
    import pooch

    folder = pooch.os_cache("mlpfast") / dataset.folder_name
    files = {}
    for name, digest in zip(FILE_NAMES, dataset.digests, strict=True):
        found = find_file(folder, name)
        # Downloads are stored under the bare name; any other spelling is the user's own copy.
        files[name] = found if found and found.name != name else _fetch(dataset, name, digest, folder)
    return files


def _fetch(dataset: Dataset, name: str, digest: str, folder: Path) -> Path:
    import pooch

    failures = []
    cause: Exception | None = None
    for mirror in dataset.mirrors:
        try:
            return Path(pooch.retrieve(f"{mirror}{name}.gz", digest, name, folder, downloader=_unpack_url))
        except OSError as error:
            cause = error
            failures.append(f"{mirror} ({error.strerror or type(error).__name__})")
        except ValueError as error:
            cause = error
            failures.append(f"{mirror} (it sent something other than the published file)")
    raise OSError(
        f"could not download {dataset.title} from {' or '.join(failures)}. "
        f"Put {', '.join(f'{file}.gz' for file in FILE_NAMES)} in {folder}, "
        "or set MLPFAST_DATA to a folder that holds them"
    ) from cause


def _unpack_url(url: str, destination: str, _pooch: object) -> None:
    """A pooch downloader that decompresses, so that the hash holds however a mirror packed the file."""
    import pooch

    download = pooch.HTTPDownloader(
        progressbar=sys.stderr.isatty(), chunk_size=2**16, timeout=_TIMEOUT_SECONDS
    )
    with tempfile.TemporaryDirectory() as scratch, open(destination, "wb") as unpacked:
        packed = Path(scratch, url.rpartition("/")[2])
        with _LimitedFile(packed, "w") as file:
            download(url, file, None)
        unpacked.writelines(IdxFile(packed, packed.stem).chunks())


class _LimitedFile(io.FileIO):
    """Keeps a response that never ends from filling the disk."""

    def write(self, chunk: bytes) -> int:  # type: ignore[override]
        if self.tell() + len(chunk) > MAX_DOWNLOAD_BYTES:
            raise ValueError(f"the download is over the limit of {MAX_DOWNLOAD_BYTES:,} bytes")
        return super().write(chunk)
