"""Loading, finding, refusing and downloading IDX data. Two tiny data sets stand in for the published ones."""

import dataclasses
import gzip
import hashlib
import http.server
import os
import socket
import struct
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pooch
import pytest

from mlpfast import datasets
from mlpfast.datasets import _catalog, _download
from mlpfast.datasets._catalog import FILE_NAMES

TRAIN_IMAGES, TRAIN_LABELS, TEST_IMAGES, TEST_LABELS = FILE_NAMES
SAMPLE_FOLDER = Path(datasets.__file__).with_name("mnist_sample")


def header(*shape):
    return struct.pack(f">4B{len(shape)}I", 0, 0, 8, len(shape), *shape)


def idx(values):
    return header(*values.shape) + values.tobytes()


def random_set(seed, train=12, test=7, image=(5, 6)):
    rng = np.random.default_rng(seed)
    shapes = (train, *image), (train,), (test, *image), (test,)
    return {
        name: rng.integers(0, 256, shape, np.uint8) for name, shape in zip(FILE_NAMES, shapes, strict=True)
    }


DIGITS, CLOTHES = random_set(0), random_set(1)


def write_set(folder, arrays, gzipped=True, rename=lambda name: f"{name}.gz"):
    folder.mkdir(parents=True, exist_ok=True)
    for name, values in arrays.items():
        (folder / rename(name)).write_bytes(gzip.compress(idx(values)) if gzipped else idx(values))
    return folder


def assert_loaded(splits, arrays):
    for (X, y), images, labels in zip(splits, FILE_NAMES[::2], FILE_NAMES[1::2], strict=True):
        pixels = arrays[images].reshape(len(arrays[images]), -1)
        np.testing.assert_array_equal(X, pixels.astype(np.float32) / 255, strict=True)
        np.testing.assert_array_equal(y, arrays[labels].astype(np.int64), strict=True)
        assert X.flags.c_contiguous
        assert X.flags.writeable


@pytest.fixture
def closed_address():
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unlistening.getsockname()[1]}/"


@pytest.fixture
def cache_folder(tmp_path, monkeypatch, closed_address):
    """Publish DIGITS and CLOTHES as the known data sets, with no network and an empty cache."""
    for constant, arrays in (("MNIST", DIGITS), ("FASHION_MNIST", CLOTHES)):
        digests = tuple(hashlib.sha256(idx(values)).hexdigest() for values in arrays.values())
        stand_in = _catalog.Dataset(getattr(_catalog, constant).title, (closed_address,), digests)
        monkeypatch.setattr(_catalog, constant, stand_in)
    monkeypatch.setattr(_catalog, "PUBLISHED_COUNTS", (12, 7))
    monkeypatch.setattr(pooch, "os_cache", lambda project: tmp_path / "cache" / project)
    monkeypatch.delenv("MLPFAST_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "cache" / "mlpfast" / "mnist"


@pytest.mark.parametrize("subfolder", ["", "mnist", "MNIST/raw", "raw"])
@pytest.mark.parametrize("gzipped", [False, True])
@pytest.mark.parametrize("spelling", ["-idx{}", ".idx{}", "-idx{}.gz", ".idx{}.gz"])
def test_every_folder_form_loads(cache_folder, tmp_path, monkeypatch, subfolder, gzipped, spelling):
    def rename(name):
        stem, _, tail = name.partition("-idx")
        return stem + spelling.format(tail)

    root = tmp_path / "data"
    write_set(root / subfolder, DIGITS, gzipped, rename)
    assert_loaded(datasets.load_mnist(root), DIGITS)
    assert_loaded(datasets.load_idx_folder(str(root)), DIGITS)
    monkeypatch.setenv("MLPFAST_DATA", str(root))
    assert_loaded(datasets.load_mnist(), DIGITS)


def test_folders_named_like_the_files_are_passed_over(tmp_path):
    write_set(tmp_path, DIGITS, gzipped=False, rename=lambda name: name.replace("-idx", ".idx"))
    (tmp_path / TRAIN_IMAGES).mkdir()
    assert_loaded(datasets.load_idx_folder(tmp_path), DIGITS)


def test_path_may_start_with_a_tilde_and_wins_over_the_environment(cache_folder, tmp_path, monkeypatch):
    excerpt = random_set(2, train=3, test=2)
    write_set(tmp_path / "mine", excerpt)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("MLPFAST_DATA", str(write_set(tmp_path / "data", DIGITS)))
    assert_loaded(datasets.load_mnist("~/mine"), excerpt)


@pytest.mark.parametrize(
    ("digits", "clothes"),
    [("mnist", "fashion-mnist"), ("MNIST/raw", "FashionMNIST/raw"), ("", "fashion_mnist"), ("mnist", "")],
)
def test_data_sets_side_by_side_stay_apart(cache_folder, tmp_path, monkeypatch, digits, clothes):
    write_set(tmp_path / digits, DIGITS)
    write_set(tmp_path / clothes, CLOTHES)
    monkeypatch.setenv("MLPFAST_DATA", str(tmp_path))
    for path in (tmp_path, None):
        assert_loaded(datasets.load_mnist(path), DIGITS)
        assert_loaded(datasets.load_fashion_mnist(path), CLOTHES)


@pytest.mark.parametrize("subfolder", ["", "fashion-mnist"])
def test_a_root_with_only_the_other_data_set_is_passed_over(cache_folder, tmp_path, monkeypatch, subfolder):
    write_set(cache_folder, DIGITS)
    write_set(tmp_path / "data" / subfolder, CLOTHES)
    monkeypatch.setenv("MLPFAST_DATA", str(tmp_path / "data"))
    assert_loaded(datasets.load_mnist(), DIGITS)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (CLOTHES, "is Fashion-MNIST's train-labels"),
        (DIGITS | {TEST_IMAGES: CLOTHES[TEST_IMAGES]}, "is Fashion-MNIST's t10k-images"),
        (dict(zip(FILE_NAMES[2:] + FILE_NAMES[:2], DIGITS.values(), strict=True)), "is MNIST's t10k-labels"),
        (DIGITS | {TRAIN_IMAGES: DIGITS[TRAIN_IMAGES] ^ 1}, "SHA-256 differs"),
    ],
)
def test_other_content_under_the_right_names_is_refused(cache_folder, tmp_path, arrays, message):
    with pytest.raises(ValueError, match=message):
        datasets.load_mnist(write_set(tmp_path / "mnist", arrays))


def test_a_root_of_several_data_sets_is_ambiguous(tmp_path):
    write_set(tmp_path / "a", DIGITS)
    write_set(tmp_path / "b", CLOTHES)
    with pytest.raises(ValueError, match="several data sets"):
        datasets.load_idx_folder(tmp_path)


@pytest.mark.parametrize("load", [datasets.load_mnist, datasets.load_idx_folder])
def test_a_bad_path_is_named(cache_folder, tmp_path, load):
    write_set(tmp_path, DIGITS)
    (tmp_path / f"{TEST_LABELS}.gz").unlink()
    with pytest.raises(FileNotFoundError, match=f"lacks {TEST_LABELS} "):
        load(tmp_path)
    with pytest.raises(FileNotFoundError, match="absent does not exist"):
        load(tmp_path / "absent")
    with pytest.raises(NotADirectoryError, match="give the folder"):
        load(tmp_path / f"{TRAIN_IMAGES}.gz")
    with pytest.raises(TypeError, match="path must be"):
        load(3)


IMAGES = idx(DIGITS[TRAIN_IMAGES])
PACKED = gzip.compress(IMAGES)
BOMB = gzip.compress(bytes(2**20)) * 128
BAD_TRAINING_IMAGES = {
    "empty": (b"", "not an IDX file"),
    "web page": (b"<!doctype html><title>404</title>", "not an IDX file"),
    "floats": (b"\0\0\x0d" + IMAGES[3:], "not an IDX file of unsigned bytes"),
    "labels": (idx(DIGITS[TRAIN_LABELS]), "holds labels, but its name promises images"),
    "cut header": (IMAGES[:10], "ends inside its header"),
    "cut values": (IMAGES[:-1], "holds 359 of the 360 values"),
    "cut gzip": (PACKED[:-20], "truncated or damaged"),
    "bad checksum": (PACKED[:-8] + bytes(4) + PACKED[-4:], "truncated or damaged"),
    "bad deflate": (PACKED[:10] + b"\xff" + PACKED[11:], "truncated or damaged"),
    "extra values": (IMAGES + b"\0", "more than the 360 values"),
    "no pixels": (header(12, 0, 6), "it is empty"),
    "other count": (idx(DIGITS[TEST_IMAGES]), "holds 7 images, but .* 12 labels"),
    "other shape": (header(12, 6, 5) + IMAGES[16:], r"shape \(6, 5\)"),
    "huge claim": (header(*[2**32 - 1] * 3), "limit of 1,073,741,824 a file"),
    "bomb in the header's claim": (gzip.compress(header(2**7, 2**10, 2**10)) + BOMB, "100 values a byte"),
    "bomb after the values": (PACKED + BOMB, "more than the 360 values"),
}


@pytest.fixture
def peak_memory():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


@pytest.mark.parametrize(("content", "message"), BAD_TRAINING_IMAGES.values(), ids=BAD_TRAINING_IMAGES)
def test_a_bad_file_is_refused_by_name_in_little_memory(tmp_path, peak_memory, content, message):
    (write_set(tmp_path, DIGITS) / f"{TRAIN_IMAGES}.gz").write_bytes(content)
    with pytest.raises(ValueError, match=message) as refusal:
        datasets.load_idx_folder(tmp_path)
    assert TRAIN_IMAGES in str(refusal.value)
    assert peak_memory() < 2**21


def test_loading_needs_little_more_memory_than_its_result(peak_memory):
    result = sum(array.nbytes for split in datasets.load_mnist_sample() for array in split)
    assert result < peak_memory() < result + 2**21


@pytest.fixture
def mirror(cache_folder, tmp_path, monkeypatch, closed_address):
    """A loopback server of DIGITS, listed after a mirror that is down."""
    folder = write_set(tmp_path / "served", DIGITS)

    class Handler(http.server.SimpleHTTPRequestHandler):
        def __init__(self, *args):
            super().__init__(*args, directory=folder)

        def log_request(self, *_):
            self.server.requested.append(self.path)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.requested = folder, []
        mirrors = (closed_address, f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(_catalog, "MNIST", dataclasses.replace(_catalog.MNIST, mirrors=mirrors))
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def test_files_are_downloaded_once(mirror):
    for _ in range(2):
        assert_loaded(datasets.load_mnist(), DIGITS)
    assert mirror.requested == [f"/{name}.gz" for name in FILE_NAMES]


def test_a_damaged_download_in_the_cache_is_fetched_again(mirror, cache_folder):
    datasets.load_mnist()
    (cache_folder / TRAIN_IMAGES).write_bytes(idx(CLOTHES[TRAIN_IMAGES]))
    assert_loaded(datasets.load_mnist(), DIGITS)
    assert mirror.requested[4:] == [f"/{TRAIN_IMAGES}.gz"]


@pytest.mark.parametrize(
    "content",
    [gzip.compress(idx(CLOTHES[TRAIN_IMAGES])), b"<html>Log in to this network", PACKED[:-20], PACKED + BOMB],
    ids=["other data", "web page", "truncated", "bomb"],
)
def test_a_wrong_download_is_not_kept(mirror, cache_folder, content):
    (mirror.folder / f"{TRAIN_IMAGES}.gz").write_bytes(content)
    with pytest.raises(OSError, match="something other than the published file"):
        datasets.load_mnist()
    assert list(cache_folder.iterdir()) == []


def test_a_download_stops_at_the_limit(mirror, monkeypatch):
    monkeypatch.setattr(_download, "MAX_DOWNLOAD_BYTES", 100)
    with pytest.raises(OSError, match="could not download") as refusal:
        datasets.load_mnist()
    assert "limit of 100 bytes" in str(refusal.value.__cause__)


def test_without_a_network_the_error_says_where_to_put_the_files(cache_folder, closed_address):
    with pytest.raises(OSError, match="could not download MNIST") as refusal:
        datasets.load_mnist()
    for hint in (closed_address, str(cache_folder), "MLPFAST_DATA", *(f"{name}.gz" for name in FILE_NAMES)):
        assert hint in str(refusal.value)
    write_set(cache_folder, DIGITS)
    assert_loaded(datasets.load_mnist(), DIGITS)


def test_import_leaves_the_download_libraries_unloaded():
    code = "import sys, mlpfast.datasets; sys.exit('pooch' in sys.modules or 'requests' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_sample_is_small_credited_and_starts_as_mnist_does():
    (X, y), (X_test, y_test) = datasets.load_mnist_sample()
    assert (X.shape, X_test.shape) == ((5_500, 784), (1_000, 784))
    assert (list(y[:5]), list(y_test[:5])) == ([5, 0, 4, 1, 9], [7, 2, 1, 0, 4])
    assert X_test[0, 230] == pytest.approx(0.870588, abs=1e-6)
    assert sum(path.stat().st_size for path in SAMPLE_FOLDER.glob("*.gz")) <= 2**20
    assert "CC BY-SA 3.0" in (SAMPLE_FOLDER / "NOTICE.txt").read_text()


def test_full_mnist_has_its_published_shape_and_begins_with_the_sample(mnist):
    (X, _), (X_test, _) = mnist
    assert (X.shape, X_test.shape) == ((60_000, 784), (10_000, 784))
    assert 1 - np.count_nonzero(X) / X.size == pytest.approx(0.8088, abs=5e-5)
    for full_split, sample_split in zip(mnist, datasets.load_mnist_sample(), strict=True):
        for full, sample in zip(full_split, sample_split, strict=True):
            np.testing.assert_array_equal(full[: len(sample)], sample)


def test_full_fashion_mnist_matches_its_published_hashes():
    root = os.environ.get("MLPFAST_DATA")
    if not root or not Path(root, "fashion-mnist").is_dir():
        pytest.skip("needs fashion-mnist/ under MLPFAST_DATA")
    (X, y), (X_test, y_test) = datasets.load_fashion_mnist(root)
    assert (X.shape, X_test.shape) == ((60_000, 784), (10_000, 784))
    assert (list(np.bincount(y)), list(np.bincount(y_test))) == ([6_000] * 10, [1_000] * 10)
