"""Builds csrc/ and the Cython module into the `_mlpfast` package, beside our own copy of OpenBLAS.

On Windows the compiler is the Clang in the `ziglang` package, since MSVC lacks GNU C's vectors. It also
builds for other systems: see tools/check_platforms.sh.
"""

import importlib.metadata
import itertools
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

Macros = list[tuple[str, object]]

# For a cross build: Zig's name for the target, and a folder with its Python, NumPy and scipy-openblas32.
TARGET, CROSS_PYTHON = os.environ.get("MLPFAST_TARGET", ""), os.environ.get("MLPFAST_TARGET_PYTHON")
if sys.platform == "win32":
    TARGET = {"win-amd64": "x86_64", "win-arm64": "aarch64"}.get(
        sysconfig.get_platform(), "x86"
    ) + "-windows-gnu"
MACHINE = TARGET.partition("-")[0] or platform.machine().replace("arm64", "aarch64")
if MACHINE not in ("x86_64", "aarch64"):
    sys.exit(f"mlpfast needs a 64-bit Python on x86-64 or Arm, but this one is for {MACHINE}")
ZIG = [sys.executable, "-m", "ziglang", "cc", "-target", TARGET]

# No -march=native and no -ffast-math: a wheel runs on any CPU of its architecture, and NaN must stay NaN.
FLAGS = [
    *("-std=gnu11", "-O3", "-g0", "-pthread", "-fvisibility=hidden"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-wrapv"),
    *os.environ.get("MLPFAST_CFLAGS", "").split(),
]
TUNING_FLAGS = [  # where the compiler has them
    "-mmemset-strategy=libcall:-1:noalign",  # GCC would clear small structs with `rep stos`, slow to start
    "-falign-loops=64",  # fewer lines to fetch, which counts on a core that runs two threads
    "-mtune-ctrl=^avoid_false_dep_for_bmi",  # GCC would clear a register before each `tzcnt`, for old CPUs
]
KERNELS = Path("csrc/kernels")  # its C files are compiled many times over
AVX2 = ["-mavx2", "-mfma", "-mbmi", "-mbmi2", "-mpopcnt"]
ISA_FLAGS: dict[str, list[str]] = {"portable": []}
DOT_PRODUCT_FLAGS: dict[tuple[str, int], str] = {}  # by instruction set and bits
if MACHINE == "x86_64":
    ISA_FLAGS |= {"avx2": AVX2, "avx512": [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"]}
    DOT_PRODUCT_FLAGS = {
        ("avx2", 8): "-mavxvnni",
        ("avx512", 8): "-mavx512vnni",
        ("avx512", 16): "-mavx512bf16",
    }
else:
    # GCC would hoist all of a tile's loads, and then spill its sums.
    ISA_FLAGS["neon"] = [] if TARGET or sys.platform == "darwin" else ["-fno-schedule-insns"]
    DOT_PRODUCT_FLAGS = {("neon", 8): "-mcpu=baseline+dotprod" if TARGET else "-march=armv8.2-a+dotprod"}
if sys.platform == "darwin":
    # A universal2 Python would also compile for the other CPU, which these kernels and OpenBLAS do not suit.
    os.environ.setdefault("ARCHFLAGS", f"-arch {platform.machine()}")


def kernel_builds() -> Iterator[tuple[Path, str, Macros, list[str]]]:
    """The source, name, macros and flags of each set of kernels that csrc/platform/cpu.c chooses from."""
    for bits, isa in itertools.product((32, 64, 16, 8), ISA_FLAGS):
        source = KERNELS / ("kernels.c" if bits >= 32 else "narrow.c")
        macros: Macros = [("MLP_ISA_HEADER", f'"{isa}.h"'), ("MLP_BITS", max(bits, 32))]
        macros += [("MLP_PRECISION", bits)] * (bits < 32)
        name = f"{isa}_{bits}"
        yield source, name, [*macros, ("MLP_KERNELS", f"mlp_{name}")], ISA_FLAGS[isa]
        if flag := DOT_PRODUCT_FLAGS.get((isa, bits)):
            macros += [("MLP_KERNELS", f"mlp_{name}_dot"), ("MLP_DOT_PRODUCTS", 1)]
            yield source, f"{name}_dot", macros, [*ISA_FLAGS[isa], flag]


def folder_with(pattern: str, here: str) -> Path:
    """The folder of the target's Python that holds such a file; `here` unless this is a cross build."""
    return min(Path(CROSS_PYTHON).rglob(pattern)).parent if CROSS_PYTHON else Path(here)


def rename_library(path: Path) -> None:
    """Under its old inner name, a library that is loaded later could bind to our copy."""
    if path.suffix == ".so":  # the lengths match
        path.write_bytes(path.read_bytes().replace(b"libscipy_openblas.so\0", b"libmlpfastownblas.so\0"))
    elif path.suffix == ".dylib":
        # Arm Macs load no library whose signature is stale. LLVM's tool renews it unasked.
        tool = "llvm-install-name-tool" if TARGET else "install_name_tool"
        subprocess.run([tool, "-id", f"@rpath/{path.name}", path], check=True)
        if not TARGET:
            subprocess.run(["codesign", "--force", "--sign", "-", path], check=True)


def vendor_openblas(package: Path) -> None:
    """Copy the library, those that it needs and their licences, keeping their relative places."""
    path = [str(folder_with("scipy_openblas32-*", ""))] if CROSS_PYTHON else sys.path
    for file in next(iter(importlib.metadata.distributions(name="scipy-openblas32", path=path))).files or []:
        if file.name.startswith("LICENSE"):
            target = package / "OPENBLAS_LICENSE.txt"
        elif {".so", ".dylib", ".dll"} & set(file.suffixes):
            # Under its own name, tools such as threadpoolctl would find it and give it threads.
            name = f"libmlpfastownblas{file.suffix}" if "scipy_openblas" in file.name else file.name
            target = package / Path(*file.parts[1:]).with_name(name)
        else:
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file.locate(), target)
        if target.stem == "libmlpfastownblas":
            rename_library(target)


class BuildEngine(build_ext):
    def compile(self, source: Path, name: str, macros: Macros, flags: list[str]) -> str:
        folder, flags = Path(self.build_temp, name), [*FLAGS, *flags]
        if not TARGET:
            return self.compiler.compile([str(source)], str(folder), macros, extra_postargs=flags)[0]
        folder.mkdir(parents=True, exist_ok=True)
        flags += [f"-D{macro}={value}" for macro, value in macros]
        subprocess.run([*ZIG, *flags, "-fPIC", "-c", source, "-o", folder / "object.o"], check=True)
        return str(folder / "object.o")

    def compile_kernels(self, source: Path, name: str, macros: Macros, flags: list[str]) -> str:
        try:
            return self.compile(source, name, macros, flags)
        except CompileError:
            if not name.endswith("_dot"):
                raise
            # A compiler that is older than the instruction puts the plain kernels in their place.
            return self.compile(source, f"{name}_plain", macros[:-1], flags[:-1])

    def link_with_zig(self, extension: Extension) -> None:
        python = folder_with("Python.h", sysconfig.get_path("include"))
        flags = [f"-I{folder}" for folder in (python, *extension.include_dirs)]
        flags += [f"-D{macro}={value}" for macro, value in extension.define_macros]
        if "windows" in TARGET:
            is_free_threaded = sysconfig.get_config_var("Py_GIL_DISABLED")
            library = f"python3{sys.version_info.minor}{'t' if is_free_threaded else ''}.lib"
            flags += ["-DMS_WIN64", str(folder_with(library, f"{sys.base_prefix}/libs") / library)]
            flags += ["-DPy_GIL_DISABLED=1"] if is_free_threaded else []
        elif "macos" in TARGET:
            flags += ["-undefined", "dynamic_lookup"]
        # The linker leaves other files beside its output.
        path = Path(self.get_ext_fullpath(extension.name))
        draft, sources = Path(self.build_temp, path.name), [*extension.sources, *extension.extra_objects]
        subprocess.run([*ZIG, *FLAGS, "-shared", "-s", *sources, *flags, "-o", draft], check=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(draft, path)

    def accepts(self, flag: str) -> bool:
        command = [*self.compiler.compiler_so, "-Werror", flag, "-E", "-x", "c", os.devnull]
        return subprocess.run(command, capture_output=True).returncode == 0

    def build_extension(self, extension: Extension) -> None:
        if not TARGET:
            FLAGS.extend(filter(self.accepts, TUNING_FLAGS))
            extension.extra_compile_args = FLAGS
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            builds = [pool.submit(self.compile_kernels, *build) for build in kernel_builds()]
            extension.extra_objects = [build.result() for build in builds]
        self.link_with_zig(extension) if TARGET else super().build_extension(extension)

    def run(self) -> None:
        # A build folder left by other flags or another compiler must not be mistaken for this build.
        self.force = True
        if self.inplace or self.editable_mode:
            Path("_mlpfast").mkdir(exist_ok=True)
        super().run()
        package = Path(self.get_ext_fullpath("_mlpfast._core")).parent
        (package / "__init__.py").touch()  # an editable install finds no package without it
        vendor_openblas(package)


engine = Extension(
    "_mlpfast._core",
    ["mlpfast/_engine/core.pyx", *sorted(map(str, set(Path("csrc").glob("*/*.c")) - set(KERNELS.iterdir())))],
    include_dirs=[
        "csrc",
        "mlpfast/_engine",
        str(folder_with("numpy/_core/include/numpy", numpy.get_include())),
    ],
    define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
    libraries=["m", "dl"],
    extra_compile_args=FLAGS,
    extra_link_args=FLAGS,
)
setup(
    ext_modules=cythonize([engine], build_dir="build/cython", force=True), cmdclass={"build_ext": BuildEngine}
)
