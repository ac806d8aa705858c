"""Finding a data set's four files in the folders where people and other libraries keep them."""

import os
import re
from pathlib import Path

import numpy as np

from ._catalog import FILE_NAMES, Dataset, identify
from ._idx import IdxFile

Files = dict[str, Path]


def existing_folder(path: str | os.PathLike[str]) -> Path:
    """The user's `path` argument as a folder that exists."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a string or a Path, got {type(path).__name__}")
    folder = Path(path).expanduser()
    if not folder.exists():
        raise FileNotFoundError(f"the folder {folder} does not exist")
    if not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file; give the folder that holds the four IDX files")
    return folder


def find_file(folder: Path, name: str) -> Path | None:
    """The file `name` in `folder`, under any of its usual spellings."""
    dotted = name.replace("-idx", ".idx")
    spellings = (folder / spelling for spelling in (name, dotted, f"{name}.gz", f"{dotted}.gz"))
    return next(filter(os.path.isfile, spellings), None)


def files_of(dataset: Dataset, root: Path) -> Files:
    """The files in the subfolder named after `dataset`, else in `root` itself."""
    return _all_files(_named_subfolder(dataset, root) or _idx_folder(root) or root)


def files_of_any(root: Path) -> Files:
    """The files in `root` itself, else in the only subfolder that has any."""
    if folder := _idx_folder(root):
        return _all_files(folder)
    folders = [folder for child in sorted(root.iterdir()) if (folder := _idx_folder(child))]
    if len(folders) > 1:
        raise ValueError(f"{root} holds several data sets; choose one of {', '.join(map(str, folders))}")
    return _all_files(folders[0] if folders else root)


def files_in_data_root(dataset: Dataset) -> Files | None:
    """The files of `dataset` under MLPFAST_DATA, or None if it is not there."""
    setting = os.environ.get("MLPFAST_DATA")
    if not setting or not (root := Path(setting).expanduser()).is_dir():
        return None
    if folder := _named_subfolder(dataset, root):
        return _all_files(folder)
    if folder := _idx_folder(root):
        files = _all_files(folder)
        return None if _belong_to_another(dataset, files) else files
    return None


def _belong_to_another(dataset: Dataset, files: Files) -> bool:
    # The data sets share their file names, so only content tells them apart. The last file is the smallest.
    _, digest = IdxFile(files[FILE_NAMES[-1]], FILE_NAMES[-1]).read(np.uint8)
    known = identify(digest)
    return known is not None and known[0] != dataset


def _named_subfolder(dataset: Dataset, root: Path) -> Path | None:
    for child in sorted(root.iterdir()):
        if _bare(child.name) == _bare(dataset.title) and (folder := _idx_folder(child)):
            return folder
    return None


def _bare(name: str) -> str:
    return re.sub(r"[-_ ]", "", name).lower()


def _idx_folder(folder: Path) -> Path | None:
    """`folder`, or torchvision's raw/ inside it, whichever holds at least one of the files."""
    for candidate in (folder, folder / "raw"):
        if any(find_file(candidate, name) for name in FILE_NAMES):
            return candidate
    return None


def _all_files(folder: Path) -> Files:
    files = {name: path for name in FILE_NAMES if (path := find_file(folder, name))}
    if missing := [name for name in FILE_NAMES if name not in files]:
        raise FileNotFoundError(f"{folder} lacks {', '.join(missing)} (gzipped or not)")
    return files
