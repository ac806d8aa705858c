"""Writing a command's file without losing its result, its inputs or another's file."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

Writer = Callable[[Path], object]

# IDX files, bare or gzipped. Their content gives them away in any folder, under any name or link.
_DATA_STARTS = (b"\0\0\x08", b"\x1f\x8b\x08")


def _is_input(path: Path, sources: tuple[str | Path | None, ...]) -> bool:
    names = [os.path.expanduser(source) for source in sources if source]
    with path.open("rb") as file:
        return file.read(3) in _DATA_STARTS or any(map(path.samefile, filter(os.path.exists, names)))


def check(path: Path, force: bool, *sources: str | Path | None) -> None:
    """Before the work: refuse a file that cannot or must not be written. The command reads `sources`."""
    folder = Path(os.path.realpath(path)).parent
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; name a file")
    if path.is_file() and _is_input(path, sources):
        raise FileExistsError(
            f"{path} is an input or holds data, so it is never replaced; choose another name"
        )
    if path.exists() and not force:
        raise FileExistsError(f"{path} exists; choose another name, or pass --force to replace it")
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(f"{path} is read-only; choose another name")
    if _is_ordinary(path):
        if not folder.is_dir():
            raise FileNotFoundError(f"the folder {folder} does not exist")
        try:
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise OSError(f"cannot write in the folder {folder}: {error.strerror}") from None


def _is_ordinary(path: Path) -> bool:
    """No pipe or device."""
    return os.path.isfile(path) or not os.path.exists(path)


def free_name(path: Path) -> Path:
    names = (path.with_stem(f"{path.stem}-{number}") if number > 1 else path for number in count(1))
    return next(name for name in names if not os.path.exists(name))


def write(writer: Writer, path: Path, force: bool = False) -> Path:
    if force:
        writer(path)
        return path
    claim = Path(os.path.realpath(path))
    claim.touch(exist_ok=False)  # fails if a file has appeared since the check
    try:
        writer(path)
    except BaseException:
        claim.unlink(missing_ok=True)
        raise
    return path


def write_whole(writer: Writer, path: Path, force: bool) -> None:
    """`write`, for a writer that may fail half way: the file appears only once it is complete."""
    if not _is_ordinary(path):
        writer(path)
        return
    target = Path(os.path.realpath(path))
    with tempfile.TemporaryDirectory(prefix=".mlpfast-", dir=target.parent) as folder:
        draft = Path(folder, target.name)
        writer(draft)
        if target.exists():
            shutil.copymode(target, draft)
        save(lambda name: shutil.move(draft, name), target, force)


def rescue(writer: Writer, path: Path) -> Path:
    """Write without replacing anything: to `path`, or else beside it, or else in a temporary folder."""
    if _is_ordinary(path):
        with contextlib.suppress(OSError):
            return write(writer, free_name(path))
    return write(writer, Path(tempfile.mkdtemp(prefix="mlpfast-"), path.name))


def save(writer: Writer, path: Path, force: bool) -> None:
    """`write`, for a result that took too long to throw away."""
    try:
        write(writer, path, force)
    except OSError as error:
        raise OSError(
            f"cannot write {path}: {error.strerror}; saved {rescue(writer, path)} instead"
        ) from None


def save_plots(
    drawings: dict[str, Callable[[], Any]], folder: Path, *sources: str | Path | None
) -> list[Path]:
    """Each drawing returns its axes. Earlier pictures are replaced."""
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{name}.png" for name in drawings]
    for path, draw in zip(paths, drawings.values(), strict=True):
        check(path, True, *sources)
        figure = draw().figure
        figure.savefig(path, dpi=150)
        pyplot.close(figure)
    return paths
