"""Builds csrc/ and the Cython module into the `_mlpfast` package, beside our own copy of OpenBLAS."""

import importlib.metadata
import os
import platform
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

if sys.platform in ("win32", "cygwin"):
    sys.exit("mlpfast builds on Linux and macOS. On Windows, install it inside WSL: run `wsl --install`.")

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# No -march=native and no -ffast-math: a wheel runs on any CPU of its architecture, and NaN must stay NaN.
FLAGS = [
    *("-std=gnu11", "-O3", "-g0", "-pthread", "-fvisibility=hidden"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-wrapv"),
    *os.environ.get("MLPFAST_CFLAGS", "").split(),
]
KERNELS = Path("csrc/kernels/kernels.c")  # compiled once for each instruction set and float type
AVX2 = ["-mavx2", "-mfma", "-mbmi", "-mbmi2", "-mpopcnt"]
ISA_FLAGS: dict[str, list[str]] = {"portable": []}
if platform.machine() == "x86_64":
    ISA_FLAGS |= {"avx2": AVX2, "avx512": [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"]}
if sys.platform == "darwin":
    # A universal2 Python would also compile for the other CPU, which these kernels and OpenBLAS do not suit.
    os.environ.setdefault("ARCHFLAGS", f"-arch {platform.machine()}")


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
    def compile_kernels(self, isa: str, bits: int, extension: Extension) -> list[str]:
        return self.compiler.compile(
            [str(KERNELS)],
            output_dir=str(Path(self.build_temp, f"{isa}_{bits}")),
            macros=[
                ("MLP_ISA_HEADER", f'"{isa}.h"'),
                ("MLP_BITS", str(bits)),
                ("MLP_KERNELS", f"mlp_{isa}_{bits}"),
            ],
            extra_postargs=[*FLAGS, *ISA_FLAGS[isa]],
            depends=extension.depends,
        )

    def build_extension(self, extension: Extension) -> None:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            builds = [
                pool.submit(self.compile_kernels, isa, bits, extension)
                for isa in ISA_FLAGS
                for bits in (32, 64)
            ]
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
    ["mlpfast/_engine/core.pyx", *sorted(map(str, set(Path("csrc").glob("*/*.c")) - {KERNELS}))],
    include_dirs=["csrc", numpy.get_include()],
    define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
    libraries=["m", "dl"],
    extra_compile_args=FLAGS,
    extra_link_args=FLAGS,
)
setup(
    ext_modules=cythonize([engine], build_dir="build/cython", force=True), cmdclass={"build_ext": BuildEngine}
)
