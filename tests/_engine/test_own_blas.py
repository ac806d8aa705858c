"""Our OpenBLAS calls its own functions, whatever else the process has loaded."""

import os
import platform
import shutil
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc" or not shutil.which("gcc"), reason="needs glibc and GCC"
)


def test_a_global_library_does_not_capture_its_calls(tmp_path):
    """On Arm the kernels are called by name. Everywhere, this function is."""
    (tmp_path / "other.c").write_text("int calls; void scipy_goto_set_num_threads(int n) { calls++; }")
    subprocess.run(["gcc", "-shared", "-fPIC", "other.c", "-o", "other.so"], cwd=tmp_path, check=True)
    script = """
import ctypes, pathlib, sys, mlpfast, _mlpfast
other = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
mlpfast.info()
ours = ctypes.CDLL(str(pathlib.Path(_mlpfast.__file__).parent / "lib/libmlpfastownblas.so"))
ours.scipy_openblas_set_num_threads(1)
print(ctypes.c_int.in_dll(other, "calls").value)
"""
    assert int(subprocess.check_output([sys.executable, "-c", script, tmp_path / "other.so"])) == 0


def test_it_loads_under_a_sanitizer():
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    if not os.path.isabs(runtime):
        pytest.skip("libasan is not installed")
    environment = os.environ | {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0"}
    assert b"OpenBLAS" in subprocess.check_output([sys.executable, "-m", "mlpfast", "info"], env=environment)
