"""The commands train, evaluate, predict, inspect and export."""

import os
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mlpfast
from mlpfast import MLP
from mlpfast.cli import _data, main
from mlpfast.layers import Concat, Dense, LayerNorm, Scale

(X, y), (X_test, y_test) = mlpfast.datasets.load_mnist_sample()
TABLE = np.random.default_rng(0).normal(size=(60, 3))
LABELS = np.where(TABLE[:, 0] > 0, "sí", "no")


def as_bytes(pixels):
    return np.uint8(pixels * 255 + 0.5).reshape(-1, 28, 28)


@pytest.fixture(scope="module")
def net():
    return MLP([784, 32, 10], seed=0).fit(X, y, epochs=5, optimizer=mlpfast.SGD(0.3))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, net):
    monkeypatch.chdir(tmp_path)
    net.save("digits.st")
    np.savez("table.npz", X=TABLE, y=LABELS)
    Image.fromarray(255 - as_bytes(X_test[0])[0]).resize((140, 140)).save("seven.png")


def test_train_saves_what_the_api_would(run):
    facts = run(
        "train sample --sizes 784-16-10 --activation tanh --dropout 0.1 --epochs 2 --batch-size 50 "
        "--optimizer sgd --lr 0.2 --momentum 0.5 --weight-decay 1e-4 --cosine --validation 0.1 --patience 1 "
        "--seed 3 --json"
    )
    expected = MLP([784, 16, 10], activation="tanh", dropout=0.1, seed=3).fit(
        X,
        y,
        epochs=2,
        batch_size=50,
        optimizer=mlpfast.SGD(0.2, 0.5, weight_decay=1e-4),
        schedule=mlpfast.Cosine(),
        validation=0.1,
        patience=1,
    )
    np.testing.assert_array_equal(MLP.load("model.safetensors").logits(X_test), expected.logits(X_test))
    assert facts["test"]["accuracy"] == expected.score(X_test, y_test)
    assert facts["history"] == expected.history


def test_progress_goes_to_stderr(capsys):
    assert main(["train", "table.npz", "--epochs", "2"]) == 0
    out, err = capsys.readouterr()
    assert err.startswith("epoch 1: loss")
    assert "3-128-2" in out
    assert "loss" not in out
    assert main(["train", "table.npz", "--quiet", "--force"]) == 0
    assert not capsys.readouterr().err


def test_text_labels_come_back(run):
    run("train table.npz -o m")
    assert run("evaluate m table.npz --json") == {"part": "all", "examples": 60, "accuracy": 1, "errors": 0}
    assert [answer["prediction"] for answer in run("predict m table.npz --json")["predictions"]] == list(
        LABELS
    )
    np.save("one.npy", TABLE[0])
    assert run("predict m one.npy").split("\t")[:2] == ["one.npy[0]", LABELS[0]]


@pytest.mark.parametrize(
    ("head", "targets", "key"),
    [
        ("identity", TABLE[:, 0] * 100, "r2"),
        ("identity", TABLE[:, :2], "r2"),
        ("sigmoid", TABLE[:, :2] > 0, "accuracy"),
        ("sigmoid", np.char.encode(LABELS), "accuracy"),
        ("softmax", np.eye(3)[TABLE.argmax(axis=1)], "accuracy"),
        ("softmax", TABLE.argmax(axis=1)[:, None] + 1.0, "accuracy"),
    ],
)
def test_the_sizes_follow_the_targets(head, targets, key, run):
    np.savez_compressed("data.npz", x_train=TABLE, Y_train=targets, x_test=TABLE, y_test=targets)
    assert run(f"train data.npz --head {head} -o m --json")["test"][key] > 0.95
    assert len(run("predict m data.npz").splitlines()) == 60
    assert len(run("predict m data.npz --json")["predictions"]) == 60


def test_an_idx_folder_keeps_its_image_shape(run):
    Path("idx").mkdir()
    for part in ("train", "t10k"):
        Path(f"idx/{part}-images-idx3-ubyte").write_bytes(
            struct.pack(">4I", 0x803, 2, 3, 5) + bytes(range(30))
        )
        Path(f"idx/{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 2) + b"\0\1")
    run("train idx --epochs 1 -o m")
    assert MLP.load("m").explain(np.ones(15)).shape == (3, 5)


def test_evaluate_and_predict_agree_with_the_api(run, net):
    assert run("evaluate digits.st sample --json")["accuracy"] == net.score(X_test, y_test)
    assert run("predict digits.st seven.png seven.png").count("seven.png\t7\t") == 2
    np.save("rows.npy", X_test[:3])
    answers = run("predict digits.st rows.npy --json")["predictions"]
    assert [answer["probabilities"] for answer in answers] == net.predict_proba(X_test[:3]).tolist()


def test_bytes_and_unit_pixels_are_never_mixed_up(run, error, net):
    np.savez("keras.npz", x_train=as_bytes(X), y_train=y, x_test=as_bytes(X_test), y_test=y_test)
    accuracy = run("train keras.npz --epochs 2 -o bytes.st --json")["test"]["accuracy"]
    assert run("evaluate bytes.st sample --json")["accuracy"] == pytest.approx(accuracy, abs=0.002)
    (answer,) = run("predict bytes.st seven.png --json")["predictions"]
    assert answer["prediction"] == 7
    assert answer["probability"] > 0.8
    np.save("unit.npy", X_test[:3])
    assert "X * 255" in error("predict bytes.st unit.npy")
    assert "--divide 255" in error("evaluate digits.st keras.npz")
    assert run("evaluate digits.st keras.npz --divide 255 --json")["accuracy"] == net.score(X_test, y_test)


@pytest.mark.parametrize("sizes", ["784-32-32-32-10", "784,32,32,32,10", "'[784, 32, 32, 32, 10]'"])
def test_inspect_counts_bare_sizes(sizes, run):
    assert run(f"inspect {sizes}") == f"{MLP([784, 32, 32, 32, 10]).summary()}\n"
    assert run(f"inspect {sizes} --json")["parameters"] == 27_562


def test_inspect_writes_the_pictures(run):
    run("train table.npz --sizes 3-2 --epochs 1 -o m")
    paths = run("inspect m --plots new/plots --data table.npz --json")["plots"]
    assert sorted(Path(path).stem for path in paths) == sorted(
        {*mlpfast.plot.__all__} - {"importances", "reasons", "calibration"}
    )
    for path in paths:
        with Image.open(path) as picture:
            assert np.ptp(picture.convert("L")) == 255


@pytest.mark.parametrize(("name", "method"), [("model.c", "to_c"), ("model.onnx", "to_onnx")])
def test_export_writes_what_the_api_would(name, method, run, net):
    Path("api").mkdir()
    getattr(net, method)(f"api/{name}")
    run(f"export digits.st {name}")
    assert Path(name).read_bytes() == Path("api", name).read_bytes()


@pytest.mark.parametrize("line", ["train table.npz -o mine.c", "export digits.st mine.c"])
def test_a_file_is_replaced_only_by_force(line, run, error):
    Path("mine.c").write_bytes(b"mine")
    assert "--force" in error(line)
    assert Path("mine.c").read_bytes() == b"mine"
    run(f"{line} --force")
    assert Path("mine.c").read_bytes() != b"mine"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train minst", "'minst'"),
        ("train seven.png", "not a NumPy file"),
        ("train table.npz --sizes 128", "784-128-10"),
        ("train table.npz --sizes 4-2", "must start with 3"),
        ("train sample --sizes 784-5", "must end with 10"),
        ("train table.npz --momentum 0.9", "--optimizer sgd"),
        ("train table.npz --patience 2", "--validation"),
        ("train table.npz -o nowhere/m", "nowhere does not exist"),
        ("evaluate missing sample", "missing"),
        ("evaluate seven.png sample", "seven.png"),
        ("evaluate digits.st table.npz", "784 values"),
        ("evaluate digits.st sample --divide 255", "for NumPy files"),
        ("predict digits.st missing.png", "missing.png"),
        ("predict digits.st table.npz", "table.npz must have 784 values"),
        ("predict digits.st digits.st", "not a picture"),
        ("inspect 784-0-10", "sizes[1]"),
        ("inspect 784-10 --data sample", "--plots"),
        ("export digits.st model.h5", ".onnx or .c"),
    ],
)
def test_a_mistake_gets_one_line(line, cause, error):
    assert cause in error(line)
    assert not Path("model.safetensors").exists()


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"arr_0": TABLE, "arr_1": LABELS}, "it holds arr_0, arr_1"),
        ({"X": TABLE, "y": LABELS, "X_test": TABLE}, "X_test and y_test"),
        ({"X": TABLE, "x_train": TABLE, "y": LABELS}, "both X and x_train"),
        ({"X": TABLE, "y": LABELS[:5]}, "one target for each example"),
        ({"X": TABLE, "y": LABELS.astype(object)}, "Python objects"),
        ({"X": TABLE, "y": TABLE[:, 0]}, "--head identity"),
        ({"X": TABLE * np.nan, "y": LABELS}, "NaN"),
    ],
)
def test_a_bad_npz_is_refused(arrays, cause, error):
    np.savez("bad.npz", **arrays)
    assert cause in error("train bad.npz")


def test_a_damaged_or_oversized_npz_is_refused(error, monkeypatch):
    whole = Path("table.npz").read_bytes()
    for content in (whole[:900], whole[:500] + b"flipped" + whole[507:]):
        Path("bad.npz").write_bytes(content)
        assert "cannot read bad.npz" in error("train bad.npz")
    monkeypatch.setattr(_data, "MOST_NPZ_BYTES", 1000)
    assert "over the limit" in error("train table.npz")


@pytest.mark.parametrize(
    ("package", "line", "extra"),
    [("matplotlib", "inspect 4-2 --plots p", "plot"), ("PIL", "predict digits.st seven.png", "images")],
)
def test_a_missing_package_names_its_extra(package, line, extra):
    home = str(Path(mlpfast.__file__).parent.parent)
    code = f"import sys; sys.modules[{package!r}] = None; from mlpfast.cli import main; sys.exit(main())"
    done = subprocess.run(
        [sys.executable, "-c", code, *line.split()], env={"PYTHONPATH": home}, capture_output=True, text=True
    )
    assert done.returncode == 1
    (message,) = done.stderr.splitlines()
    assert f'pip install ".[{extra}]"' in message


@pytest.fixture
def during_fit(monkeypatch, tmp_path):
    """Has something happen after the first epoch."""
    fit = MLP.fit
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))

    def arrange(event):
        monkeypatch.setattr(
            MLP, "fit", lambda *given, **options: fit(*given, **options | {"callback": event})
        )

    return arrange


def press_ctrl_c(*_, **__):
    raise KeyboardInterrupt


def test_ctrl_c_saves_the_model_so_far_and_replaces_none(during_fit, capsys):
    during_fit(press_ctrl_c)
    before = Path("digits.st").read_bytes()
    for output, saved in [("new.st", "new.st"), ("digits.st", "digits-2.st")]:
        assert main(["train", "table.npz", "-o", output, "--force"]) == 130
        assert capsys.readouterr().err.endswith(f" {saved}\n")
        assert len(MLP.load(saved).history["loss"]) == 1
    assert Path("digits.st").read_bytes() == before


def test_sigterm_saves_the_model_so_far(during_fit, error):
    before = signal.getsignal(signal.SIGTERM)
    during_fit(lambda _: signal.raise_signal(signal.SIGTERM))
    assert error("train table.npz -o m").endswith("saved the model so far as m")
    assert len(MLP.load("m").history["loss"]) == 1
    assert signal.getsignal(signal.SIGTERM) is before


def test_ctrl_c_before_any_step_saves_nothing(monkeypatch, error):
    monkeypatch.setattr(MLP, "fit", press_ctrl_c)
    assert error("train table.npz -o m").endswith("interrupted")
    assert not Path("m").exists()


def test_ctrl_c_twice_during_the_save_loses_nothing(monkeypatch, error):
    saves = iter([press_ctrl_c, press_ctrl_c, MLP.save])
    monkeypatch.setattr(MLP, "save", lambda *given: next(saves)(*given))
    assert error("train table.npz -q --epochs 2 -o m").endswith(" m")
    assert len(MLP.load("m").history["loss"]) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="needs a folder that not even root can write in")
@pytest.mark.parametrize(
    "line", ["train table.npz -o /proc/m", "train table.npz -o link", "bench --output link"]
)
def test_an_unwritable_folder_is_found_before_the_work(line, error, monkeypatch):
    monkeypatch.delattr(MLP, "fit")
    Path("link").symlink_to("/proc/m")
    assert "cannot write in the folder /proc" in error(line)


def test_a_file_that_appears_meanwhile_is_kept_and_so_is_the_model(during_fit, error):
    during_fit(lambda _: Path("m.st").write_text("theirs"))
    assert "saved m-2.st instead" in error("train table.npz --epochs 1 -o m.st")
    assert Path("m.st").read_text() == "theirs"
    assert MLP.load("m-2.st").sizes == (3, 128, 2)


def test_the_model_outlives_its_folder(during_fit, error):
    Path("out").mkdir()
    during_fit(lambda _: Path("out").rmdir())
    assert MLP.load(error("train table.npz --epochs 1 -o out/m").split()[-2]).sizes == (3, 128, 2)


@pytest.mark.parametrize("link", [None, pytest.param(os.symlink, marks=pytest.mark.posix), os.link])
@pytest.mark.parametrize(
    ("line", "source"),
    [
        ("train table.npz -o", "table.npz"),
        ("train idx -o", "idx/raw/t10k-labels-idx1-ubyte.gz"),
        ("bench --output", "idx/raw/t10k-labels-idx1-ubyte.gz"),
        ("export model.c", "model.c"),
    ],
)
def test_force_never_replaces_an_input(line, source, link, error):
    shutil.copytree(Path(mlpfast.datasets.__file__).with_name("mnist_sample"), "idx/raw")
    shutil.copy("digits.st", "model.c")
    before = Path(source).read_bytes()
    if link:
        link(source, "link.c")
    assert "never replaced" in error(f"{line} {'link.c' if link else source} --force")
    assert Path(source).read_bytes() == before


@pytest.mark.parametrize(
    "prices", [np.arange(400) * 2251, np.arange(400) % 80 * 1000.0 + 90_000, np.arange(400) % 300 - 150]
)
def test_many_scattered_whole_numbers_are_classes_only_on_request(prices, run, error):
    np.savez("homes.npz", X=np.resize(TABLE, (400, 3)), y=prices)
    assert "--head identity" in error("train homes.npz")
    assert run("train homes.npz --epochs 1 --head softmax --json")["sizes"][-1] == len(set(prices))


@pytest.mark.parametrize("labels", [np.arange(1000), np.arange(10) * 1000, np.arange(0, 9000, 9).astype(str)])
def test_real_classes_need_no_option(labels, run):
    np.savez("many.npz", X=np.resize(TABLE, (2000, 3)), y=np.resize(labels, 2000))
    assert run("train many.npz --epochs 1 --json")["sizes"][-1] == len(labels)


@pytest.mark.posix
def test_labels_and_file_names_stay_text(run, error):
    labels, name = ["a\nb\x1b[2J", "größe\t\x9b\u2028"], "x\t\n\x1b"
    MLP.from_weights([np.eye(2)], [np.zeros(2)], output="softmax", classes=labels).save("m")
    np.save(f"{name}.npy", np.eye(2))
    assert [line.split("\t")[:2] for line in run(f"predict m '{name}.npy'").splitlines()] == [
        [r"x\t\n\x1b.npy[0]", r"a\nb\x1b[2J"],
        [r"x\t\n\x1b.npy[1]", r"größe\t\x9b\u2028"],
    ]
    assert run(f"predict m '{name}.npy' --json")["classes"] == labels
    for line in ("train table.npz --epochs 1 -o '{}'", "export m '{}.c'", "inspect 2-2 --plots '{}.d'"):
        assert r"x\t\n\x1b" in run(line.format(name))
    for line in ("evaluate '{}' '{}.npy'", "info '{}'"):
        assert r"x\t\n\x1b" in error(line.format(name, name))


@pytest.mark.parametrize(
    ("layers", "pictures"),
    [
        ([LayerNorm(), Concat(Dense(2), "mish")], {"parameter_shares", "explanation"}),
        ([Concat("tanh")], set()),
    ],
)
def test_every_command_takes_a_graph_of_layers(run, layers, pictures):
    net = MLP.from_layers(3, layers, seed=0)
    labels = np.arange(60) % net.n_outputs
    net.save("graph.st")
    np.savez("rows.npz", X=TABLE, y=labels)
    assert run("evaluate graph.st rows.npz --json")["accuracy"] == net.score(TABLE, labels)
    predictions = run("predict graph.st rows.npz --json")["predictions"]
    assert [row["probabilities"] for row in predictions] == net.predict_proba(TABLE).tolist()
    facts = run("inspect graph.st --plots out --data rows.npz --json")
    assert {path.stem for path in Path("out").iterdir()} == {*pictures, "confusion_matrix", "mistakes"}
    assert facts["outputs"] == net.n_outputs
    assert sum(sum(part.values()) for part in facts["layers"] + facts["norms"]) == net.n_parameters
    run("export graph.st graph.c")
    assert f"N_OUTPUTS {net.n_outputs}\n" in Path("graph.c").read_text()


def test_inspect_says_when_there_is_nothing_to_draw(error):
    MLP.from_layers(3, ["relu"]).save("bare.st")
    assert "nothing to draw" in error("inspect bare.st --plots out")


def test_a_first_scale_tells_the_range_of_pixels(run, error, net):
    MLP.from_layers(784, [Scale(1 / 255), *net.layers]).save("bytes.st")
    np.savez("bytes.npz", X=as_bytes(X_test).reshape(-1, 784), y=y_test)
    np.save("unit.npy", X_test[:2])
    for data in ("sample", "bytes.npz"):
        assert run(f"evaluate bytes.st {data} --json")["accuracy"] == net.score(X_test, y_test)
    assert "pixels in [0, 1]" in error("predict bytes.st unit.npy")


def test_export_quantizes(run, error, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net, rows = (
        MLP([64, 64, 64, 3], output="identity", seed=0),
        np.random.default_rng(0).normal(300, 1, (99, 64)),
    )
    net.biases[0] = -300 * net.weights[0].sum(axis=1)  # too coarse in int8
    net.save("net")
    np.savez("data.npz", X=rows, y=rows[:, :3])
    assert "int8: 0, 1." in run("export net small.safetensors --quantize int8")
    assert np.array_equal(MLP.load("small.safetensors").predict(rows), net.quantize("int8").predict(rows))
    assert run("inspect small.safetensors --json")["precision"] == "int8"
    assert "int8: 1." in run("export net small.c --quantize int8 --data data.npz --divide 1")
    assert "--data needs --quantize" in error("export net other.c --data data.npz")
