"""Builds csrc/ and the Cython module into the `_mlpfast` package, beside our own copy of OpenBLAS."""

import importlib.metadata
import itertools
import os
import platform
import shutil
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

if sys.platform in ("win32", "cygwin"):
    sys.exit("mlpfast builds on Linux and macOS. On Windows, install it inside WSL: run `wsl --install`.")

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

Macros = list[tuple[str, object]]

# No -march=native and no -ffast-math: a wheel runs on any CPU of its architecture, and NaN must stay NaN.
FLAGS = [
    *("-std=gnu11", "-O3", "-g0", "-pthread", "-fvisibility=hidden"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-wrapv"),
    *os.environ.get("MLPFAST_CFLAGS", "").split(),
]
KERNELS = Path("csrc/kernels")  # its C files are compiled many times over
AVX2 = ["-mavx2", "-mfma", "-mbmi", "-mbmi2", "-mpopcnt"]
ISA_FLAGS: dict[str, list[str]] = {"portable": []}
DOT_PRODUCT_FLAGS: dict[tuple[str, int], str] = {}  # by instruction set and bits
if platform.machine() == "x86_64":
    ISA_FLAGS |= {"avx2": AVX2, "avx512": [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"]}
    DOT_PRODUCT_FLAGS = {
        ("avx2", 8): "-mavxvnni",
        ("avx512", 8): "-mavx512vnni",
        ("avx512", 16): "-mavx512bf16",
    }
elif platform.machine() in ("aarch64", "arm64"):
    DOT_PRODUCT_FLAGS = {("portable", 8): "-march=armv8.2-a+dotprod"}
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


def vendor_openblas(package: Path) -> None:
    """Copy the library, those that it needs and their licences, keeping their relative places."""
    distribution = importlib.metadata.distribution("scipy-openblas32")
    for file in distribution.files or []:
        if file.name.startswith("LICENSE"):
            target = package / "OPENBLAS_LICENSE.txt"
        elif {".so", ".dylib"} & set(file.suffixes):
            # Under its own name, tools such as threadpoolctl would find it and give it threads.
            target = package / Path(*file.parts[1:]).with_name(file.name.replace("scipy_open", "mlpfastown"))
        else:
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file.locate(), target)
        if target.name == "libmlpfastownblas.so":
            # The same for its SONAME, or a library loaded later could bind to our copy. The lengths match.
            target.write_bytes(
                target.read_bytes().replace(b"libscipy_openblas.so\0", b"libmlpfastownblas.so\0")
            )


class BuildEngine(build_ext):
    def compile_kernels(self, source: Path, name: str, macros: Macros, flags: list[str]) -> list[str]:
        folder = str(Path(self.build_temp, name))
        try:
            return self.compiler.compile([str(source)], folder, macros, extra_postargs=[*FLAGS, *flags])
        except CompileError:
            if not name.endswith("_dot"):
                raise
            # A compiler that is older than the instruction puts the plain kernels in their place.
            return self.compile_kernels(source, f"{name}_plain", macros[:-1], flags[:-1])

    def build_extension(self, extension: Extension) -> None:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            builds = [pool.submit(self.compile_kernels, *build) for build in kernel_builds()]
            extension.extra_objects = [path for build in builds for path in build.result()]
        super().build_extension(extension)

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
    include_dirs=["csrc", numpy.get_include()],
    define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
    libraries=["m", "dl"],
    extra_compile_args=FLAGS,
    extra_link_args=FLAGS,
)
setup(
    ext_modules=cythonize([engine], build_dir="build/cython", force=True), cmdclass={"build_ext": BuildEngine}
)
