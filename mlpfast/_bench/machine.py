"""The facts that a timing depends on, and the CPU's measured float32 peak."""

import os
import platform
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import mlpfast
from mlpfast import _engine

from .workloads import data_source

OPENBLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")  # either can slow every OpenBLAS


def measure_peak(threads: int) -> float:
    """GFLOP/s of multiply-adds that never leave the registers, on `threads` at once: the best of nine."""
    best, isa, iterations = 0.0, mlpfast.info()["isa"], 10_000
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(9):
            start = time.perf_counter()
            flops = sum(pool.map(_engine.run_multiply_adds, [isa] * threads, [iterations] * threads))
            seconds = time.perf_counter() - start
            best, iterations = max(best, flops / seconds), 1 + int(iterations * 0.02 / seconds)
    return best / 1e9


def machine_facts(threads: int | None = None) -> dict[str, Any]:
    facts: dict[str, Any] = dict(mlpfast.info())
    facts["threads"] = threads or facts["threads"]
    return facts | {
        "peak_gflops_one_thread": measure_peak(1),
        "peak_gflops": measure_peak(facts["threads"]),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "openblas_overrides": [name for name in OPENBLAS_OVERRIDES if name in os.environ],
        "data": {images: data_source(images) for images in ("mnist", "fashion-mnist")},
    }


def describe(facts: dict[str, Any]) -> str:
    lines = [
        f"mlpfast {facts['version']} on {facts['cpu']} ({facts['system']}, Python {facts['python']})",
        f"Kernels: {facts['isa']}, dot products: {', '.join(facts['dot_products']) or 'none'}."
        f" Threads: {facts['threads']}."
        f" BLAS: {facts['blas']}, {facts['blas_kernel']}",
        f"Measured float32 peak: {facts['peak_gflops']:.0f} GFLOP/s"
        f" ({facts['peak_gflops_one_thread']:.0f} on one thread)",
        *(f"Data for {images}: {source}" for images, source in facts["data"].items()),
    ]
    if facts["openblas_overrides"]:
        lines.append(f"Unset {' and '.join(facts['openblas_overrides'])}: sgemm may be slowed.")
    return "\n".join(lines)
