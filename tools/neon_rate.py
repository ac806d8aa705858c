"""The share of each Arm core's multiply-add rate that the float32 tile reaches, as simulated by llvm-mca.

python tools/neon_rate.py LLVM_MCA COMPILER [FLAG ...]
"""

import re
import subprocess
import sys
from pathlib import Path

CORES = {"neoverse-n1": 2, "neoverse-n2": 2, "neoverse-v1": 4, "neoverse-v2": 4}  # multiply-add pipes
SUMS, ITERATIONS, LEAST_SHARE = 24, 1000, 0.85
FLAGS = [
    "-std=gnu11",
    "-O3",
    "-ffp-contract=off",
    "-fno-asynchronous-unwind-tables",
    "-fno-unwind-tables",
    '-DMLP_ISA_HEADER="neon.h"',
    "-DMLP_BITS=32",
    "-DMLP_KERNELS=k",
]


def inner_loops(assembly: str) -> list[str]:
    """Those of the 6 x 4 tile: blocks that branch to their own label, with 24 multiply-adds on 6 of A."""
    blocks = re.findall(
        r"^(\.L\w+):.*\n((?:[\s/].*\n)*?)(\s+(?:b\.?\w+|cbnz\s+\w+,)\s+\1)$", assembly, re.MULTILINE
    )
    loops = [f"{label}:\n{body}{branch}\n" for label, body, branch in blocks if body.count("fmla") == SUMS]
    return [loop for loop in loops if len(re.findall(r"\b(?:ldr\s+s|ld1r)", loop)) == 6]


def main(simulator: str, *compiler: str) -> None:
    source = Path(__file__).parents[1] / "csrc/kernels/kernels.c"
    loops = inner_loops(subprocess.check_output([*compiler, *FLAGS, "-S", "-o", "-", source], text=True))
    shares = {}
    for core, pipes in CORES.items():
        command = [simulator, "-mtriple=aarch64", f"-mcpu={core}", f"-iterations={ITERATIONS}"]
        reports = [subprocess.check_output(command, input=loop, text=True) for loop in loops]
        cycles = max(int(re.findall(r"Total Cycles: +(\d+)", report)[0]) for report in reports)
        shares[core] = SUMS * ITERATIONS / pipes / cycles
    print(compiler[0], *(f"{core}: {share:.0%}" for core, share in shares.items()), sep="  ")
    if min(shares.values()) < LEAST_SHARE:
        sys.exit(f"the tile is below {LEAST_SHARE:.0%} of the peak")


if __name__ == "__main__":
    main(*sys.argv[1:])
