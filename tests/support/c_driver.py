"""Builds driver.c with the C layer, and speaks to it.

tools/check_cpus.sh sets DRIVER_CC and DRIVER_EMULATOR for aarch64, and DRIVER_SIMDE to the include folder of
SIMDe, which emulates the x86 instructions that this CPU may lack.
"""

import functools
import os
import platform
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from networks import parameters

from mlpfast import _engine

SUPPORT = Path(__file__).parent
CSRC = SUPPORT.parents[1] / "csrc"
EMULATOR = os.environ.get("DRIVER_EMULATOR", "").split()
COMPILE = [
    os.environ.get("DRIVER_CC", "cc"),
    "-std=gnu11",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-pthread",
]
COMPILE += ["-O3" if EMULATOR else "-O0"]
IS_ARM = "aarch64" in COMPILE[0] or platform.machine() in ("aarch64", "arm64")
SIMDE = ["-I", str(SUPPORT / "emulated"), "-I", os.environ.get("DRIVER_SIMDE", ""), "-Wno-psabi"]
DOT = "-DMLP_DOT_PRODUCTS"
# The header and flags of kernels that can take the portable ones' place.
FLOATS = {"default": ("neon.h" if IS_ARM else "portable.h",)}
INT8 = {"portable": ("portable.h",)}
BFLOAT16 = {"portable": ("portable.h",), "pairs": (str(SUPPORT / "emulated/bfloat16.h"), DOT)}
if IS_ARM:
    INT8 |= {"neon": ("neon.h",), "dotprod": ("neon.h", DOT, "-march=armv8.2-a+dotprod")}
    BFLOAT16["neon"] = ("neon.h",)
if "DRIVER_SIMDE" in os.environ:
    FLOATS["avx512"] = ("avx512.h", *SIMDE)
    INT8 |= {"avx-vnni": ("avx2.h", DOT, *SIMDE), "avx512": ("avx512.h", *SIMDE)}
    INT8 |= {"avx512-vnni": ("avx512.h", DOT, *SIMDE)}
    BFLOAT16 |= {"avx512": ("avx512.h", *SIMDE), "avx512-bf16": ("avx512.h", DOT, *SIMDE)}
_folder = tempfile.TemporaryDirectory()


@functools.cache
def _compiled(source, *flags):
    path = Path(_folder.name, f"{abs(hash((source, flags)))}.o")
    subprocess.run([*COMPILE, *flags, "-c", source, "-o", path], check=True)
    return path


def _kernels(bits, header, *flags):
    macros = [
        f'-DMLP_ISA_HEADER="{header}"',
        f"-DMLP_BITS={max(bits, 32)}",
        f"-DMLP_KERNELS=mlp_portable_{bits}",
    ]
    if bits >= 32:
        return _compiled(CSRC / "kernels/kernels.c", *macros, *flags)
    return _compiled(CSRC / "kernels/narrow.c", *macros, f"-DMLP_PRECISION={bits}", *flags)


@functools.cache
def build(int8="portable", bfloat16="portable", floats="default"):
    """The command that runs the driver. One set of kernels stands for all instruction sets."""
    aliases = [
        f"-Dmlp_{isa}_{bits}{dot}=mlp_portable_{bits}"
        for isa in ("portable", "avx2", "avx512", "neon")
        for bits in (32, 64, 16, 8)
        for dot in ("", "_dot")
    ]
    sources = [SUPPORT / "driver.c", *(path for path in CSRC.glob("*/*.c") if path.parent.name != "kernels")]
    objects = [_kernels(bits, *FLOATS[floats]) for bits in (32, 64)]
    objects += [_kernels(8, *INT8[int8]), _kernels(16, *BFLOAT16[bfloat16])]
    objects += [_compiled(source, *aliases) for source in sources]
    path = Path(_folder.name, f"driver-{int8}-{bfloat16}-{floats}")
    subprocess.run([*COMPILE, *objects, "-lm", "-ldl", "-o", path], check=True)
    return [*EMULATOR, path]


def flat(*arrays):
    return np.concatenate([np.ravel(array) for array in arrays], dtype=np.float64)


def run(command, net, activation, threads, *rest):
    """For a chain with one hidden activation. `rest` is what the driver reads after the parameters."""
    sizes = net.sizes
    functions = [_engine.ACTIVATIONS[name] for name in [activation] * (len(sizes) - 2) + ["identity"]]
    layers = [[*sizes[index : index + 2], code, 0.01, 0] for index, code in enumerate(functions)]
    settings = [net.dtype.itemsize, threads, _engine.OUTPUT_FUNCTIONS[net.output], len(layers)]
    given = flat(settings, layers, *parameters(net), *rest).tobytes()
    return np.frombuffer(subprocess.check_output(command, input=given, timeout=300))
