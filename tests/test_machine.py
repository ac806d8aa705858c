"""What mlpfast makes of the machine: instruction sets, cores and memory."""

import subprocess
import sys

import numpy as np
import pytest

import mlpfast
from mlpfast import _machine, _native


def test_info_prints_one_fact_a_line(monkeypatch):
    monkeypatch.delenv("MLPFAST_ISA", raising=False)
    info = mlpfast.info()
    assert info["isa"] == info["isas"][0]
    assert info["isas"][-1] == "portable"
    assert info["blas"].startswith("OpenBLAS")
    assert [line.split()[0] for line in repr(info).splitlines()] == list(info)


def test_the_instruction_set_is_read_when_a_network_is_made(monkeypatch):
    monkeypatch.setenv("MLPFAST_ISA", " Portable ")
    assert mlpfast.info()["isa"] == mlpfast.MLP([2, 2])._model.isa == "portable"
    monkeypatch.setenv("MLPFAST_ISA", "mmx")
    with pytest.raises(ValueError, match=r"MLPFAST_ISA.*'portable', got 'mmx'"):
        mlpfast.MLP([2, 2])


@pytest.mark.parametrize(
    ("value", "threads"), [("", 8), ("3", 3), (" 2,1", 2), ("99", 8), ("0", 8), ("-1", 8), ("many", 8)]
)
def test_omp_num_threads_lowers_the_default(value, threads, monkeypatch):
    monkeypatch.setattr(_machine, "usable_cores", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert _machine.default_threads() == threads


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has affinity")
@pytest.mark.parametrize(("quota", "cores"), [(2, 2), (64, 3)])
def test_cores_follow_affinity_and_quota(quota, cores, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 5, 6})
    monkeypatch.setattr(_machine, "_quota", lambda: quota)
    assert _machine.usable_cores() == cores


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, _machine.MOST_THREADS),
        ({"cpu.max": "max 100000\n"}, _machine.MOST_THREADS),
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "1000 100000\n"}, 1),
        ({"pod/cpu.max": "300000 100000\n", "pod/job/cpu.max": "800000 100000\n", "other/cpu.max": "1 1"}, 3),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, _machine.MOST_THREADS),
    ],
)
def test_the_tightest_control_group_sets_the_quota(files, cores, tmp_path):
    for name, text in {**files, "membership": "1:cpu:/\n0::/pod/job\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert _machine._quota(str(tmp_path), str(tmp_path / "membership")) == cores


def test_a_tiny_network_leaves_most_of_many_threads_alone():
    model = mlpfast.MLP([8, 16, 2], threads=64)._model
    assert _native.Trainer(model.engine, model.read(np.ones((64, 8))).table, 64).tasks <= 2


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_working_memory_does_not_grow_with_the_rows():
    script = """
import re, numpy, mlpfast
net = mlpfast.MLP([8, 1024, 2], threads=2)
X = numpy.ones((200_000, 8), "float32")
for rows in (2_000, 200_000):
    net.predict(X[:rows])
    net.gradients(X[: rows // 4], numpy.zeros(rows // 4, int))
    print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    few, many = map(int, subprocess.check_output([sys.executable, "-c", script]).split())
    assert many - few < 10_000  # in kB; all the hidden activations would take 800,000
