"""The command line's frame, `demo` and `info`."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import mlpfast
from mlpfast.cli import main

SAMPLE_FOLDER = Path(mlpfast.datasets.__file__).with_name("mnist_sample")


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    def refuse(*_):
        pytest.fail("the command tried to use the network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)


def figure(label, output):
    return float(re.search(rf"^{label}: +([\d,.]+)", output, re.MULTILINE)[1].replace(",", ""))


def test_the_demo_trains_on_the_sample_and_says_so(capsys):
    assert main(["demo"]) == 0
    output = capsys.readouterr().out
    assert "sample of MNIST" in output
    assert "101,770" in output
    assert 0.92 < figure("Test accuracy", output) < 1
    assert re.search(r"Training: +[\d,]+ examples/s.*\nPrediction: +[\d,]+ examples/s", output)


def test_the_demo_on_a_folder_reports_what_the_api_gives(capsys):
    assert main(["demo", "--data", str(SAMPLE_FOLDER), "--epochs", "2", "--seed", "3"]) == 0
    (X, y), test = mlpfast.datasets.load_mnist_sample()
    net = mlpfast.MLP([784, 128, 10], seed=3).fit(X, y, epochs=2, optimizer=mlpfast.SGD(lr=0.5))
    output = capsys.readouterr().out
    assert figure("Test accuracy", output) == pytest.approx(net.score(*test), abs=5e-5)
    assert str(net.summary()) in output


def test_the_demo_runs_the_full_protocol_on_mnist(mnist, capsys):
    assert main(["demo", "--data", "mnist"]) == 0
    output = capsys.readouterr().out
    assert "60,000 training and 10,000 test" in output
    assert "sample" not in output
    assert figure("Test accuracy", output) > 0.978


def test_info_prints_what_the_api_gives(capsys):
    assert main(["info"]) == 0
    assert capsys.readouterr().out == f"{mlpfast.info()}\n"


@pytest.mark.parametrize("argv", [[], ["--help"]])
def test_help_lists_the_commands(argv, capsys):
    assert main(argv) == 0
    assert re.search(r"^ +demo .*^ +info ", capsys.readouterr().out, re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    ("argv", "status", "cause"),
    [
        (["dmeo"], 2, "'dmeo'"),
        (["demo", "--epochs", "many"], 2, "'many'"),
        (["demo", "--epochs", "-1"], 1, "epochs"),
        (["demo", "--data", "minst"], 1, "or a folder that exists, got 'minst'"),
        (["demo", "--data", "."], 1, "lacks train-images"),
    ],
)
def test_a_mistake_gets_one_line_and_a_failing_status(argv, status, cause, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(argv) == status
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_ctrl_c_ends_the_command_without_a_traceback(monkeypatch, capsys):
    def interrupt():
        raise KeyboardInterrupt

    monkeypatch.setattr(mlpfast, "info", interrupt)
    assert main(["info"]) == 130
    assert capsys.readouterr().err == "mlpfast: error: interrupted\n"


def test_python_m_stops_quietly_when_its_reader_has_left():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        done = subprocess.run([sys.executable, "-m", "mlpfast", "info"], stdout=pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (141, b"")
