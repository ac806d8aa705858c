"""What mlpfast makes of the machine: instruction sets, cores and memory."""

import subprocess
import sys

import numpy as np
import pytest

import mlpfast
from mlpfast import _engine
from mlpfast._engine import machine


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
    monkeypatch.setattr(machine, "usable_cores", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert machine.default_threads() == threads


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has affinity")
@pytest.mark.parametrize(("quota", "cores"), [(2, 2), (64, 3)])
def test_cores_follow_affinity_and_quota(quota, cores, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 5, 6})
    monkeypatch.setattr(machine, "_quota", lambda: quota)
    assert machine.usable_cores() == cores


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, machine.MOST_THREADS),
        ({"cpu.max": "max 100000\n"}, machine.MOST_THREADS),
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "1000 100000\n"}, 1),
        ({"pod/cpu.max": "300000 100000\n", "pod/job/cpu.max": "800000 100000\n", "other/cpu.max": "1 1"}, 3),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, machine.MOST_THREADS),
        ({"cpu/batch/task/cpu.cfs_quota_us": "5\n", "cpu/batch/task/cpu.cfs_period_us": "1\n"}, 5),
        ({"cpu,cpuacct/batch/cpu.cfs_quota_us": "6\n", "cpu,cpuacct/batch/cpu.cfs_period_us": "1\n"}, 6),
        ({"cpu/other/cpu.cfs_quota_us": "1\n", "cpu/other/cpu.cfs_period_us": "1\n"}, machine.MOST_THREADS),
    ],
)
def test_the_tightest_control_group_sets_the_quota(files, cores, tmp_path):
    membership = "2:cpuset:/other\n1:cpu,cpuacct:/batch/task\n0::/pod/job\n"
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert machine._quota(str(tmp_path), str(tmp_path / "membership")) == cores


def test_a_tiny_network_leaves_most_of_many_threads_alone():
    model = mlpfast.MLP([8, 16, 2], threads=64)._model
    assert _engine.Workspace(model.engine, model.read(np.ones((64, 8))).matrix, 64).plan()[0] <= 2


@pytest.mark.parametrize(("asked", "most"), [(2, 2), (3, 3), (64, 4)])
def test_work_is_split_no_more_ways_than_asked_or_than_there_are_cpus(asked, most, monkeypatch):
    monkeypatch.setattr(machine, "machine_cores", lambda: 4)
    model = mlpfast.MLP([512, 1024, 1024, 10], threads=asked)._model
    assert _engine.Workspace(model.engine, model.read(np.ones((1, 512))).matrix, 768).plan()[0] == most


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("asked", "cores"), [(1, 2), (16, 1), (16, 2)])
def test_no_more_threads_start_than_asked_or_than_the_process_has_cores(asked, cores):
    script = f"""
import os, numpy, mlpfast
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:{cores}])
os.cpu_count = lambda: 64
before, X = len(os.listdir("/proc/self/task")), numpy.ones((512, 512))
mlpfast.MLP([512, 1024, 10], threads={asked}).fit(X, [0] * 512, epochs=1, batch_size=256).predict(X)
print(len(os.listdir("/proc/self/task")) - before)
"""
    started = int(subprocess.check_output([sys.executable, "-c", script]))
    assert 1 + started == min(asked, cores, machine.usable_cores())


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
